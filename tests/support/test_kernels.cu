#include "support/test_kernels.hpp"

namespace unisono::testing {
namespace {

__device__ std::uint64_t now() {
  std::uint64_t nanoseconds = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
  return nanoseconds;
}

__global__ void delay(std::uint64_t nanoseconds) {
  const std::uint64_t start = now();
  while (now() - start < nanoseconds) __nanosleep(1000);
}

__global__ void copy(char* destination, const char* source, std::size_t bytes) {
  const std::size_t stride = std::size_t{gridDim.x} * blockDim.x;
  for (std::size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < bytes; i += stride) {
    destination[i] = source[i];
  }
}

}  // namespace

cudaError_t load_test_kernels() {
  cudaFuncAttributes attributes{};
  const cudaError_t status = cudaFuncGetAttributes(&attributes, delay);
  return status != cudaSuccess ? status : cudaFuncGetAttributes(&attributes, copy);
}

cudaError_t launch_delay(std::uint64_t nanoseconds, cudaStream_t stream) {
  delay<<<1, 1, 0, stream>>>(nanoseconds);
  return cudaGetLastError();
}

cudaError_t launch_copy(void* destination, const void* source, std::size_t bytes,
                        cudaStream_t stream) {
  copy<<<512, 256, 0, stream>>>(static_cast<char*>(destination), static_cast<const char*>(source),
                                bytes);
  return cudaGetLastError();
}

}  // namespace unisono::testing
