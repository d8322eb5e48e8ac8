#pragma once

#include <cstddef>
#include <functional>

#include "unisono/device.hpp"

// What the benchmark needs of CUDA beyond the library's API. Failures are DeviceErrors.
namespace unisono::bench::gpu {

/// Copies between any two of host and GPU memory.
void queue_copy(void* destination, const void* source, std::size_t bytes, StreamView stream);

/// Stands for a program's own work: it makes the GPU switch to this process.
void queue_empty_kernel(StreamView stream);

/// Captures what `queue_work` puts on the stream in a graph. The result queues one replay.
std::function<void()> capture(StreamView stream, const std::function<void()>& queue_work);

}  // namespace unisono::bench::gpu
