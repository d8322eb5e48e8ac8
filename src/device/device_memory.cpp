#include "unisono/device_memory.hpp"

#include <fmt/core.h>

#include <cstdlib>
#include <cstring>

#include "device/runtime.hpp"
#include "unisono/device_guard.hpp"
#include "unisono/error.hpp"

namespace unisono {
namespace {

constexpr std::size_t alignment = 256;  // What CUDA gives.

void free_host(void* address) noexcept { std::free(address); }
void free_gpu(void* address) noexcept { device::runtime().free(address); }

/// Null if there is not enough.
void* try_allocate(Device device, std::size_t bytes) {
  if (device.is_cpu()) {
    void* address = nullptr;
    return posix_memalign(&address, alignment, bytes) == 0 ? address : nullptr;
  }
  try {
    return device::runtime().allocate(bytes);
  } catch (const OutOfMemory&) {
    return nullptr;
  }
}

void check_copy(ConstBuffer host, std::size_t offset, std::size_t size) {
  const std::size_t bytes = host.size_bytes();
  if (offset > size || bytes > size - offset) {
    throw InvalidArgument(fmt::format("cannot copy {} bytes at offset {} of a memory of {} bytes",
                                      bytes, offset, size));
  }
  if (bytes == 0) return;
  if (host.data == nullptr) throw InvalidArgument("the host buffer of a copy is null");
  if (host.gpu || device::runtime().host_cannot_access(host.data)) {
    throw InvalidArgument("the host buffer of a copy is GPU memory");
  }
}

void copy(Device device, void* destination, const void* source, std::size_t bytes,
          StreamView stream) {
  if (bytes == 0) return;
  if (device.is_cpu()) {
    std::memmove(destination, source, bytes);
    return;
  }
  const DeviceGuard guard(device);
  device::Runtime& runtime = device::runtime();
  if (runtime.capture_id(stream) != 0) {
    throw InvalidArgument("a copy to or from the host waits, so a graph cannot capture it");
  }
  runtime.copy(destination, source, bytes, stream);
  runtime.synchronize(stream);
}

}  // namespace

DeviceMemory::DeviceMemory(Device device, std::size_t bytes) : bytes_(bytes) {
  const DeviceGuard guard(device);
  memory_ = {static_cast<std::byte*>(bytes > 0 ? try_allocate(device, bytes) : nullptr),
             {device, device.is_cpu() ? free_host : free_gpu}};
  if (bytes > 0 && !memory_) {
    throw OutOfMemory(
        fmt::format("out of memory: cannot allocate {} bytes on {}", bytes, name_of(device)));
  }
}

void DeviceMemory::copy_from_host(ConstBuffer source, std::size_t offset, StreamView stream) {
  check_copy(source, offset, size());
  copy(device(), data() + offset, source.data, source.size_bytes(), stream);
}

void DeviceMemory::copy_to_host(Buffer destination, std::size_t offset, StreamView stream) const {
  check_copy(destination, offset, size());
  copy(device(), destination.data, data() + offset, destination.size_bytes(), stream);
}

}  // namespace unisono
