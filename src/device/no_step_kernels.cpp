#include <driver_types.h>

#include "reduce/gpu_steps.hpp"

// Keeps the library linking until src/reduce has its kernels.
namespace unisono::reduce {

int load_step_kernels() { return cudaErrorNotYetImplemented; }
int launch_steps(const StepList&, const std::uint32_t*, StreamView) {
  return cudaErrorNotYetImplemented;
}

}  // namespace unisono::reduce
