#include "unisono/device_guard.hpp"

#include <fmt/core.h>

#include "device/fork_generation.hpp"
#include "device/runtime.hpp"
#include "unisono/error.hpp"

namespace unisono {

DeviceGuard& DeviceGuard::operator=(DeviceGuard&& other) noexcept {
  const int generation = std::exchange(other.generation_, 0);
  if (generation_ == 0) {
    previous_ = other.previous_;
    generation_ = generation;
  }
  return *this;
}

DeviceGuard::~DeviceGuard() {
  if (generation_ == device::fork_generation()) device::runtime().restore(previous_);
}

void DeviceGuard::set(Device device) {
  if (device.is_cpu()) return;
  device::Runtime& runtime = device::runtime();
  // With no GPU at all, it is the runtime that knows why.
  const int count = runtime.device_count();
  if (device.index() < 0 || (count > 0 && device.index() >= count)) {
    throw InvalidArgument(fmt::format("there is no device {}: this process sees {} GPU{}",
                                      name_of(device), count, count == 1 ? "" : "s"));
  }
  void* const previous = runtime.select(device.index());
  if (generation_ == 0) {
    previous_ = previous;
    generation_ = device::fork_generation();
  }
}

}  // namespace unisono
