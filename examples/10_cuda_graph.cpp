// A collective is captured once and replayed on new data.

#include <cuda_runtime_api.h>

#include <cstdint>
#include <unisono/unisono.hpp>

#include "expect.hpp"

int main() {
  if (unisono::gpu_count() == 0) return skipped;
  auto comm = unisono::Communicator::from_env();
  cudaStream_t stream = nullptr;
  expect(cudaStreamCreate(&stream) == cudaSuccess, "CUDA makes a stream");
  const auto data = comm.allocate<std::uint8_t>(4096, unisono::Device::cuda(0));

  cudaGraph_t graph = nullptr;
  cudaGraphExec_t step = nullptr;
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  comm.all_reduce(unisono::on_gpu(data.span(), stream), unisono::Op::max);
  expect(cudaStreamEndCapture(stream, &graph) == cudaSuccess, "the call is captured");
  expect(cudaGraphInstantiateWithFlags(&step, graph, 0) == cudaSuccess, "the graph is valid");

  // Every rank replays equally often.
  for (int round = 1; round <= 3; ++round) {
    cudaMemsetAsync(data.data(), comm.rank() == round % comm.size() ? round : 0, data.size(),
                    stream);
    cudaGraphLaunch(step, stream);
    std::uint8_t first = 0;
    cudaMemcpyAsync(&first, data.data(), 1, cudaMemcpyDeviceToHost, stream);
    expect(cudaStreamSynchronize(stream) == cudaSuccess, "the replay finishes");
    expect(first == round, "each replay reduces the data of its round");
  }

  cudaGraphExecDestroy(step);
  cudaGraphDestroy(graph);
  cudaStreamDestroy(stream);
}
