#include "device/cuda_driver.hpp"

#include <cuda_runtime_api.h>
#include <fmt/core.h>

#include <atomic>
#include <optional>
#include <string>
#include <vector>

#include "device/fork_generation.hpp"
#include "unisono/error.hpp"

namespace unisono::device {
namespace {

[[noreturn]] void fail(const char* action, const char* cause, const char* code, bool no_memory) {
  const auto message = fmt::format("cannot {}: {} ({})", action, cause, code);
  if (no_memory) throw OutOfMemory(message);
  throw DeviceError(message);
}

/// The driver's own look-up takes a version on every CUDA 12; the runtime's only from 12.5.
PFN_cuGetProcAddress_v12000 find_look_up() {
  void* address = nullptr;
#if CUDART_VERSION >= 12050
  const auto status = cudaGetDriverEntryPointByVersion("cuGetProcAddress", &address, 12000,
                                                       cudaEnableLegacyStream, nullptr);
#else
  const auto status =
      cudaGetDriverEntryPoint("cuGetProcAddress", &address, cudaEnableLegacyStream, nullptr);
#endif
  check_cuda(status, "reach the CUDA driver");
  if (address == nullptr) throw DeviceError("cannot use a GPU: the driver is older than CUDA 12");
  return reinterpret_cast<PFN_cuGetProcAddress_v12000>(address);
}

int count_devices() {
  // The runtime's own message for a missing driver speaks of an old one.
  int version = 0;
  check_cuda(cudaDriverGetVersion(&version), "use a GPU");
  if (version == 0) {
    throw DeviceError("cannot use a GPU: no CUDA driver (libcuda.so.1) is installed");
  }
  int count = 0;
  check_cuda(cudaGetDeviceCount(&count), "use a GPU");
  return count;
}

/// What came of the one attempt to start CUDA.
struct Start {
  Start() {
    try {
      const int count = count_devices();
      driver.emplace();
      contexts = std::vector<std::atomic<CUcontext>>(count);
    } catch (const Error& error) {
      failure = error.what();
    }
  }

  int generation = fork_generation();
  std::optional<Driver> driver;
  std::string failure;
  std::vector<std::atomic<CUcontext>> contexts;
};

Start& start() {
  static auto* const instance = new Start;  // Static destructors still release GPU resources.
  return *instance;
}

}  // namespace

void* driver_function(const char* name, int version) {
  static const auto look_up = find_look_up();
  void* address = nullptr;
  const auto result = look_up(name, &address, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM, nullptr);
  if (result != CUDA_SUCCESS || address == nullptr) {
    throw DeviceError(fmt::format("cannot use a GPU: the CUDA driver lacks {}", name));
  }
  return address;
}

const Driver& driver() {
  const Start& cuda = start();
  if (!cuda.driver) throw DeviceError(cuda.failure);
  if (cuda.generation != fork_generation()) {
    throw DeviceError("cannot use a GPU: this process was forked after its parent started CUDA");
  }
  return *cuda.driver;
}

int usable_device_count() {
  const Start& cuda = start();
  return cuda.generation == fork_generation() ? static_cast<int>(cuda.contexts.size()) : 0;
}

CUcontext primary_context(int device) {
  const Driver& api = driver();
  CUdevice handle = 0;
  check_driver(api.cuDeviceGet(&handle, device), "select the GPU");
  unsigned flags = 0;
  int active = 0;  // After cudaDeviceReset the context has to be made again.
  check_driver(api.cuDevicePrimaryCtxGetState(handle, &flags, &active), "select the GPU");

  std::atomic<CUcontext>& kept = start().contexts.at(device);
  CUcontext context = kept.load();
  if (context == nullptr || active == 0) {
    const RelaxedCapture relaxed;
    check_driver(api.cuDevicePrimaryCtxRetain(&context, handle), "create a CUDA context");
    kept.store(context);
  }
  return context;
}

void throw_driver_error(CUresult result, const char* action) {
  const char* cause = nullptr;
  const char* code = nullptr;
  driver().cuGetErrorString(result, &cause);
  driver().cuGetErrorName(result, &code);
  fail(action, cause != nullptr ? cause : "unknown CUDA error",
       code != nullptr ? code : std::to_string(result).c_str(), result == CUDA_ERROR_OUT_OF_MEMORY);
}

void check_cuda(int status, const char* action) {
  const auto error = static_cast<cudaError_t>(status);
  if (error == cudaSuccess) return;
  cudaGetLastError();
  fail(action, cudaGetErrorString(error), cudaGetErrorName(error),
       error == cudaErrorMemoryAllocation);
}

}  // namespace unisono::device
