#include <sys/wait.h>
#include <unistd.h>

#include <map>
#include <mutex>

#include "bootstrap/system_error.hpp"
#include "device/cuda_driver.hpp"
#include "device/loaded_driver.hpp"
#include "support/test_gpu.hpp"
#include "support/test_kernels.hpp"

namespace unisono::testing {
namespace {

using device::check_cuda;
using device::check_driver;
using device::RelaxedCapture;

class VirtualMemory {
 public:
  void* allocate(int device, std::size_t bytes) const {
    CUmemAllocationProp properties{};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, device};
    const std::size_t size = whole_pages(bytes);
    CUmemGenericAllocationHandle pages = 0;
    CUdeviceptr base = 0;
    const CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    check_driver(cuMemCreate(&pages, size, &properties, 0), "cuMemCreate");
    check_driver(cuMemAddressReserve(&base, size, 0, 0, 0), "cuMemAddressReserve");
    check_driver(cuMemMap(base, size, 0, pages, 0), "cuMemMap");
    check_driver(cuMemRelease(pages), "cuMemRelease");  // The mapping keeps them.
    check_driver(cuMemSetAccess(base, size, &access, 1), "cuMemSetAccess");
    return device::address_of(base);
  }

  void free(void* address, std::size_t bytes) const {
    const CUdeviceptr base = device::device_pointer(address);
    check_driver(cuMemUnmap(base, whole_pages(bytes)), "cuMemUnmap");
    check_driver(cuMemAddressFree(base, whole_pages(bytes)), "cuMemAddressFree");
  }

 private:
  static std::size_t whole_pages(std::size_t bytes) {
    constexpr std::size_t page = std::size_t{2} << 20U;
    return (bytes + page - 1) / page * page;
  }

  UNISONO_DRIVER_FUNCTION(cuMemCreate, 10020)
  UNISONO_DRIVER_FUNCTION(cuMemRelease, 10020)
  UNISONO_DRIVER_FUNCTION(cuMemAddressReserve, 10020)
  UNISONO_DRIVER_FUNCTION(cuMemAddressFree, 10020)
  UNISONO_DRIVER_FUNCTION(cuMemMap, 10020)
  UNISONO_DRIVER_FUNCTION(cuMemUnmap, 10020)
  UNISONO_DRIVER_FUNCTION(cuMemSetAccess, 10020)
};

/// Uses CUDA's runtime, as most applications do.
class RealGpu final : public TestGpu {
 public:
  int device_count() override { return device::usable_device_count(); }
  void set_device(int device) override { check_cuda(cudaSetDevice(device), "cudaSetDevice"); }

  std::optional<int> current_device() override {
    CUdevice current = 0;
    if (device::driver().cuCtxGetDevice(&current) != CUDA_SUCCESS) return std::nullopt;
    return current;
  }

  bool has_context(int device) override {
    unsigned flags = 0;
    int active = 0;
    check_driver(device::driver().cuDevicePrimaryCtxGetState(device, &flags, &active),
                 "cuDevicePrimaryCtxGetState");
    return active != 0;
  }

  void* allocate(std::size_t bytes, MemoryKind kind) override {
    const int device = prepare();
    if (bytes == 0) return nullptr;
    void* address = nullptr;
    switch (kind) {
      case MemoryKind::plain:
        check_cuda(cudaMalloc(&address, bytes), "cudaMalloc");
        break;
      case MemoryKind::pooled:
        on_new_stream([&](cudaStream_t stream) { return cudaMallocAsync(&address, bytes, stream); },
                      "cudaMallocAsync");
        break;
      case MemoryKind::vmm:
        address = virtual_memory_.allocate(device, bytes);
        break;
      case MemoryKind::managed:
        check_cuda(cudaMallocManaged(&address, bytes, cudaMemAttachGlobal), "cudaMallocManaged");
        break;
    }
    const std::lock_guard lock(mutex_);
    allocations_[address] = {kind, bytes};
    return address;
  }

  void free(void* address) override {
    if (address == nullptr) return;
    std::unique_lock lock(mutex_);
    const auto [kind, bytes] = allocations_.at(address);
    allocations_.erase(address);
    lock.unlock();

    synchronize_device();
    if (kind == MemoryKind::vmm) {
      virtual_memory_.free(address, bytes);
    } else if (kind == MemoryKind::pooled) {
      on_new_stream([&](cudaStream_t stream) { return cudaFreeAsync(address, stream); },
                    "cudaFreeAsync");
    } else {
      check_cuda(cudaFree(address), "cudaFree");
    }
  }

  std::size_t free_memory() override {
    prepare();
    const RelaxedCapture relaxed;
    std::size_t unused = 0;
    std::size_t total = 0;
    check_cuda(cudaMemGetInfo(&unused, &total), "cudaMemGetInfo");
    return unused;
  }

  StreamView create_stream() override {
    prepare();
    cudaStream_t stream = nullptr;
    check_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "cudaStreamCreate");
    return stream;
  }

  void destroy_stream(StreamView stream) override {
    check_cuda(cudaStreamDestroy(stream.handle()), "cudaStreamDestroy");
  }

  StreamView per_thread_stream() override { return cudaStreamPerThread; }

  bool idle(StreamView stream) override {
    const RelaxedCapture relaxed;
    const cudaError_t status = cudaStreamQuery(stream.handle());
    cudaGetLastError();
    if (status != cudaErrorNotReady) check_cuda(status, "cudaStreamQuery");
    return status == cudaSuccess;
  }

  void synchronize(StreamView stream) override {
    const RelaxedCapture relaxed;
    check_cuda(cudaStreamSynchronize(stream.handle()), "cudaStreamSynchronize");
  }

  void synchronize_device() override {
    check_cuda(cudaDeviceSynchronize(), "cudaDeviceSynchronize");
  }

  void upload(void* gpu, const void* host, std::size_t bytes, StreamView stream) override {
    copy_and_wait(gpu, host, bytes, stream);
  }

  void download(void* host, const void* gpu, std::size_t bytes, StreamView stream) override {
    copy_and_wait(host, gpu, bytes, stream);
  }

  void delay(std::chrono::microseconds duration, StreamView stream) override {
    check_cuda(launch_delay(std::chrono::nanoseconds(duration).count(), stream.handle()),
               "launch the delay kernel");
  }

  void copy(void* destination, const void* source, std::size_t bytes, StreamView stream) override {
    if (bytes == 0) return;
    check_cuda(launch_copy(destination, source, bytes, stream.handle()), "launch the copy kernel");
  }

  void begin_capture(StreamView stream) override {
    check_cuda(cudaStreamBeginCapture(stream.handle(), cudaStreamCaptureModeGlobal),
               "cudaStreamBeginCapture");
  }

  Graph end_capture(StreamView stream) override {
    cudaGraph_t graph = nullptr;
    check_cuda(cudaStreamEndCapture(stream.handle(), &graph), "cudaStreamEndCapture");
    const RelaxedCapture relaxed;
    cudaGraphExec_t executable = nullptr;
    const cudaError_t status = cudaGraphInstantiate(&executable, graph, 0);
    cudaGraphDestroy(graph);
    check_cuda(status, "cudaGraphInstantiate");
    return reinterpret_cast<Graph>(executable);
  }

  void launch(Graph graph, StreamView stream) override {
    const RelaxedCapture relaxed;
    check_cuda(cudaGraphLaunch(reinterpret_cast<cudaGraphExec_t>(graph), stream.handle()),
               "cudaGraphLaunch");
  }

  void destroy_graph(Graph graph) override {
    const RelaxedCapture relaxed;
    check_cuda(cudaGraphExecDestroy(reinterpret_cast<cudaGraphExec_t>(graph)),
               "cudaGraphExecDestroy");
  }

  std::vector<std::string> misuses() override { return {}; }

 private:
  /// Returns the current device, with the kernels loaded before a test can queue a wait on it.
  int prepare() {
    const RelaxedCapture relaxed;
    if (!current_device()) set_device(0);
    check_cuda(load_test_kernels(), "load the test kernels");
    return current_device().value_or(0);
  }

  template <class Call>
  void on_new_stream(Call call, const char* name) {
    const StreamView stream = create_stream();
    check_cuda(call(stream.handle()), name);
    synchronize(stream);
    destroy_stream(stream);
  }

  void copy_and_wait(void* destination, const void* source, std::size_t bytes, StreamView stream) {
    const RelaxedCapture relaxed;
    if (bytes > 0) {
      check_cuda(cudaMemcpyAsync(destination, source, bytes, cudaMemcpyDefault, stream.handle()),
                 "cudaMemcpyAsync");
    }
    synchronize(stream);
  }

  const VirtualMemory virtual_memory_{};
  std::mutex mutex_;
  std::map<void*, std::pair<MemoryKind, std::size_t>> allocations_;
};

bool cuda_has_started() {
  const auto query = device::loaded_pointer_query();
  auto attribute = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
  unsigned type = 0;
  void* value = &type;
  return query != nullptr &&
         query(1, &attribute, &value, device::device_pointer(&type)) == CUDA_SUCCESS;
}

bool child_finds_gpu() {
  const pid_t child = fork();
  if (child == 0) _exit(device::usable_device_count() > 0 ? 0 : 1);
  int status = 0;
  if (child < 0 || waitpid(child, &status, 0) < 0) bootstrap::throw_system_error("look for a GPU");
  return status == 0;
}

}  // namespace

bool real_gpu_present() {
  // The child of a process that has started CUDA would find no GPU.
  static const bool present = cuda_has_started() || child_finds_gpu();
  return present;
}

std::unique_ptr<TestGpu> real_gpu() {
  if (device::usable_device_count() == 0) return nullptr;
  return std::make_unique<RealGpu>();
}

}  // namespace unisono::testing
