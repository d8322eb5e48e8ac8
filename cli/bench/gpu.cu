#include <cuda_runtime.h>

#include <memory>
#include <string>

#include "bench/gpu.hpp"
#include "unisono/error.hpp"

namespace unisono::bench::gpu {
namespace {

using Graph = std::shared_ptr<CUgraph_st>;

void check(cudaError_t status, const char* doing) {
  if (status != cudaSuccess)
    throw DeviceError(std::string(doing) + ": " + cudaGetErrorString(status));
}

__global__ void empty_kernel() {}

Graph record(StreamView stream, const std::function<void()>& queue_work) {
  // Thread-local, as other ranks may be threads of this process.
  check(cudaStreamBeginCapture(stream.handle(), cudaStreamCaptureModeThreadLocal),
        "starting a capture");
  cudaGraph_t graph = nullptr;
  try {
    queue_work();
  } catch (...) {
    if (cudaStreamEndCapture(stream.handle(), &graph) == cudaSuccess) cudaGraphDestroy(graph);
    throw;
  }
  check(cudaStreamEndCapture(stream.handle(), &graph), "ending a capture");
  return {graph, cudaGraphDestroy};
}

}  // namespace

void queue_copy(void* destination, const void* source, std::size_t bytes, StreamView stream) {
  check(cudaMemcpyAsync(destination, source, bytes, cudaMemcpyDefault, stream.handle()), "copying");
}

void queue_empty_kernel(StreamView stream) {
  empty_kernel<<<1, 1, 0, stream.handle()>>>();
  check(cudaGetLastError(), "launching a kernel");
}

std::function<void()> capture(StreamView stream, const std::function<void()>& queue_work) {
  const Graph graph = record(stream, queue_work);
  cudaGraphExec_t made = nullptr;
  check(cudaGraphInstantiateWithFlags(&made, graph.get(), 0), "instantiating a graph");
  const std::shared_ptr<CUgraphExec_st> executable(made, cudaGraphExecDestroy);
  // Left to the first replay, the upload could queue behind a peer that waits for that replay.
  check(cudaGraphUpload(made, stream.handle()), "uploading a graph");
  return [executable, stream] {
    check(cudaGraphLaunch(executable.get(), stream.handle()), "replaying a graph");
  };
}

}  // namespace unisono::bench::gpu
