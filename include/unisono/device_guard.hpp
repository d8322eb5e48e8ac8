#pragma once

#include <utility>

#include "unisono/device.hpp"
#include "unisono/export.hpp"

namespace unisono {

/// Makes a GPU the calling thread's current device, and on exit puts the thread back as it was,
/// even if it had none. It must end on the thread that made it.
class UNISONO_API DeviceGuard {
 public:
  DeviceGuard() = default;
  /// Does nothing for the CPU. An index that names no GPU is an InvalidArgument, or a DeviceError
  /// if there is none at all.
  explicit DeviceGuard(Device device) { set(device); }
  DeviceGuard(DeviceGuard&& other) noexcept
      : previous_(other.previous_), generation_(std::exchange(other.generation_, 0)) {}
  /// If both guards are active, the other's device stays current, and this one's way back is kept.
  DeviceGuard& operator=(DeviceGuard&& other) noexcept;
  ~DeviceGuard();

  /// Moves to another device; the way back stays the same. Does nothing for the CPU.
  void set(Device device);

 private:
  void* previous_ = nullptr;
  int generation_ = 0;  // Of the process that has to restore, or 0; a fork changes it.
};

}  // namespace unisono
