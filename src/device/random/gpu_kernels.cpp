#include "device/random/gpu_kernels.hpp"

#include <atomic>

namespace unisono::random {
namespace {

std::atomic<GpuKernels*> replaced_kernels{nullptr};

}  // namespace

GpuKernels& gpu_kernels() {
  GpuKernels* const kernels = replaced_kernels.load();
  return kernels != nullptr ? *kernels : platform_kernels();
}

void replace_gpu_kernels(GpuKernels* replacement) { replaced_kernels.store(replacement); }

}  // namespace unisono::random
