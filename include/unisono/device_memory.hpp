#pragma once

#include <cstddef>
#include <span>

#include "unisono/buffer.hpp"
#include "unisono/device.hpp"
#include "unisono/device_resource.hpp"
#include "unisono/export.hpp"

namespace unisono {

/// Owns uninitialised memory of the CPU or of one GPU, aligned to 256 bytes. Destroying GPU memory
/// may wait for all work on its device.
class UNISONO_API DeviceMemory {
 public:
  DeviceMemory() = default;
  /// Throws OutOfMemory with the size and the device.
  DeviceMemory(Device device, std::size_t bytes);

  [[nodiscard]] std::byte* data() const { return memory_.get(); }
  /// In bytes.
  [[nodiscard]] std::size_t size() const { return memory_ ? bytes_ : 0; }
  [[nodiscard]] Device device() const { return memory_.get_deleter().device(); }
  /// As many whole elements as fit.
  template <class T>
  [[nodiscard]] std::span<T> span() const {
    return {reinterpret_cast<T*>(data()), size() / sizeof(T)};
  }

  /// Both copy all of the host buffer, starting `offset` bytes into this memory, after the work on
  /// `stream`, and return when the copy is done. A range that does not fit is an InvalidArgument.
  void copy_from_host(ConstBuffer source, std::size_t offset = 0, StreamView stream = {});
  void copy_to_host(Buffer destination, std::size_t offset = 0, StreamView stream = {}) const;

 private:
  detail::DeviceResource<std::byte> memory_;
  std::size_t bytes_ = 0;
};

}  // namespace unisono
