#include "streams.hpp"

#include <c10/core/impl/VirtualGuardImpl.h>
#include <dlfcn.h>

namespace unisono::pytorch {

c10::Stream current_stream(c10::Device device) {
  return c10::impl::VirtualGuardImpl(device.type()).getStream(device);
}

std::optional<c10::Stream> side_stream(c10::Device device) {
  if (device.is_cpu()) return std::nullopt;
  // Programs draw their own streams, the capture stream too, from the low-priority pool.
  return c10::impl::VirtualGuardImpl(device.type())
      .getStreamFromGlobalPool(device, /*isHighPriority=*/true);
}

StreamView view_of(c10::Stream stream) { return static_cast<CUstream_st*>(stream.native_handle()); }

bool is_capturing(c10::Device device) {
  if (device.is_cpu()) return false;
  CUstream_st* stream = view_of(current_stream(device)).handle();
  if (stream == nullptr) return false;  // The default stream cannot be captured.

  // torch 2.11 can answer this only through CUDA's headers, so ask the driver that it has loaded.
  using Query = int (*)(CUstream_st*, int*);
  static const auto query =
      reinterpret_cast<Query>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuStreamIsCapturing"));
  int status = 0;
  return query != nullptr && query(stream, &status) == 0 && status != 0;
}

}  // namespace unisono::pytorch
