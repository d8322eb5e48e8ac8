#pragma once

#include <cstddef>

#include "unisono/export.hpp"

namespace unisono {

/// Lets peers map GPU memory from cudaMalloc, for every communicator of this process. The caller
/// promises to deregister it before freeing it. Returns false, and registers nothing, for memory
/// that CUDA cannot share (managed, VMM, cudaMallocAsync); calls then stage it.
UNISONO_API bool register_gpu_memory(const void* data, std::size_t bytes);

/// Undoes the registration that starts at `data`; returns false if there is none. It waits until
/// the calls queued on that memory have finished and peers have unmapped it.
UNISONO_API bool deregister_gpu_memory(const void* data);

}  // namespace unisono
