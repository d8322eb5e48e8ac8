#include <cuda_runtime.h>

#include "reduce/gpu_steps.hpp"
#include "reduce/step_kernel.cuh"

namespace unisono::reduce {
namespace {

template <class Table>
const void* kernel_for() {
  return reinterpret_cast<const void*>(gpu::step_kernel<Table>);
}

const void* smallest_kernel(std::size_t words) {
  if (words <= SmallTable::capacity) return kernel_for<SmallTable>();
  if (words <= MediumTable::capacity) return kernel_for<MediumTable>();
  return kernel_for<LargeTable>();
}

}  // namespace

int load_step_kernels() {
  for (const void* kernel :
       {kernel_for<SmallTable>(), kernel_for<MediumTable>(), kernel_for<LargeTable>()}) {
    cudaFuncAttributes attributes;
    if (const cudaError_t error = cudaFuncGetAttributes(&attributes, kernel)) return error;
  }
  return cudaSuccess;
}

int launch_steps(const StepList& steps, const AbortSignal* abort, StreamView stream) {
  LargeTable table;
  table.abort = abort;
  for (auto rest = steps.steps(); !rest.empty();) {
    const Packing packing = pack_steps(steps, rest, table);
    if (packing.steps_taken == 0) return cudaErrorInvalidValue;
    rest = rest.subspan(packing.steps_taken);
    if (table.block_count == 0) continue;

    void* parameter = &table;
    if (const cudaError_t error =
            cudaLaunchKernel(smallest_kernel(packing.words_used), table.block_count,
                             gpu::block_threads, &parameter, 0, stream.handle())) {
      return error;
    }
  }
  return cudaSuccess;
}

}  // namespace unisono::reduce
