#pragma once

#include <cstdint>

#include "device/random/fill.hpp"
#include "unisono/draws.hpp"

namespace unisono::random {

/// The seam to the generator's kernels. Each call queues one on the current device.
class GpuKernels {
 public:
  virtual ~GpuKernels() = default;

  /// There is at least one draw.
  virtual void fill(const Fill& fill, const Draws& draws, StreamView stream) = 0;
  /// Adds to the offset of a state in GPU memory.
  virtual void advance(GeneratorState* state, std::uint64_t count, StreamView stream) = 0;
};

GpuKernels& gpu_kernels();

/// Puts others in their place, or with null the real ones back. For tests.
void replace_gpu_kernels(GpuKernels* replacement);

/// Those of this build, from cuda_kernels.cu or no_cuda_kernels.cpp.
GpuKernels& platform_kernels();

}  // namespace unisono::random
