// Any number of ranks share one GPU. A call is queued on the stream like a kernel.

#include <cuda_runtime_api.h>

#include <unisono/unisono.hpp>
#include <vector>

#include "expect.hpp"

int main() {
  if (unisono::gpu_count() == 0) return skipped;
  auto comm = unisono::Communicator::from_env();
  cudaStream_t stream = nullptr;
  expect(cudaStreamCreate(&stream) == cudaSuccess, "CUDA makes a stream");

  // Any GPU pointer works. Memory from `allocate` is reduced where it lies.
  std::vector<float> host(1'000'000, 1);
  const auto gradient = comm.allocate<float>(host.size(), unisono::Device::cuda(0));
  const std::size_t bytes = gradient.span().size_bytes();

  cudaMemcpyAsync(gradient.data(), host.data(), bytes, cudaMemcpyHostToDevice, stream);
  comm.all_reduce(unisono::on_gpu(gradient.span(), stream));
  cudaMemcpyAsync(host.data(), gradient.data(), bytes, cudaMemcpyDeviceToHost, stream);
  expect(cudaStreamSynchronize(stream) == cudaSuccess, "the stream finishes");

  expect(host.back() == comm.size(), "the copy after the call sees the sum");
  cudaStreamDestroy(stream);
}
