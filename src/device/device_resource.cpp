#include "unisono/device_resource.hpp"

#include "device/fork_generation.hpp"
#include "unisono/device_guard.hpp"
#include "unisono/error.hpp"

namespace unisono::detail {

DeviceRelease::DeviceRelease(Device device, Function release)
    : release_(release), device_(device), generation_(device::fork_generation()) {}

void DeviceRelease::operator()(void* resource) const noexcept {
  if (!device_.is_cpu() && generation_ != device::fork_generation()) return;
  try {
    const DeviceGuard guard(device_);
    release_(resource);
  } catch (const Error&) {
    // CUDA has shut down, as it does at exit, and has taken the resource with it.
  }
}

}  // namespace unisono::detail
