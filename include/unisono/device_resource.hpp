#pragma once

#include <memory>

#include "unisono/device.hpp"
#include "unisono/export.hpp"

namespace unisono::detail {

/// Releases something with its device current. A forked child leaves its parent's GPU alone.
class UNISONO_API DeviceRelease {
 public:
  using Function = void (*)(void*) noexcept;

  DeviceRelease() = default;
  DeviceRelease(Device device, Function release);

  void operator()(void* resource) const noexcept;
  [[nodiscard]] Device device() const { return device_; }

 private:
  Function release_ = nullptr;
  Device device_;
  int generation_ = 0;
};

/// What Stream, Event and DeviceMemory own.
template <class T>
using DeviceResource = std::unique_ptr<T, DeviceRelease>;

}  // namespace unisono::detail
