#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

namespace unisono::testing {

/// A first launch would load its kernel, which may wait for all work on the device.
cudaError_t load_test_kernels();

cudaError_t launch_delay(std::uint64_t nanoseconds, cudaStream_t stream);
cudaError_t launch_copy(void* destination, const void* source, std::size_t bytes,
                        cudaStream_t stream);

}  // namespace unisono::testing
