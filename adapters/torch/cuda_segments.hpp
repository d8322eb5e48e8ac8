#pragma once

namespace unisono::pytorch {

/// Lets peers map the segment of torch's caching allocator in which `data` lies, until torch frees
/// it. Any other memory is left alone, and the library stages it.
void share_cuda_segment(const void* data);

}  // namespace unisono::pytorch
