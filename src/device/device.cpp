#include "unisono/device.hpp"

#include "device/runtime.hpp"

namespace unisono {

std::string name_of(Device device) {
  return device.is_cpu() ? "cpu" : "cuda:" + std::to_string(device.index());
}

int gpu_count() { return device::runtime().device_count(); }

}  // namespace unisono
