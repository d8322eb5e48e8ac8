#include "bench/gpu.hpp"
#include "unisono/error.hpp"

namespace unisono::bench::gpu {
namespace {

[[noreturn]] void refuse() { throw DeviceError("this build of unisono has no CUDA"); }

}  // namespace

void queue_copy(void* /*destination*/, const void* /*source*/, std::size_t /*bytes*/,
                StreamView /*stream*/) {
  refuse();
}

void queue_empty_kernel(StreamView /*stream*/) { refuse(); }

std::function<void()> capture(StreamView /*stream*/, const std::function<void()>& /*queue_work*/) {
  refuse();
}

}  // namespace unisono::bench::gpu
