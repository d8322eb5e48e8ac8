#include "device/random/gpu_kernels.hpp"
#include "unisono/error.hpp"

namespace unisono::random {

GpuKernels& platform_kernels() {
  throw DeviceError("cannot make random numbers on a GPU: unisono was built without CUDA");
}

}  // namespace unisono::random
