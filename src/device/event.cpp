#include "unisono/event.hpp"

#include "device/runtime.hpp"
#include "unisono/device_guard.hpp"
#include "unisono/error.hpp"

namespace unisono {
namespace {

void destroy(void* event) noexcept {
  device::runtime().destroy_event(static_cast<device::EventHandle>(event));
}

}  // namespace

Event::Event(Device device) {
  if (device.is_cpu()) throw InvalidArgument("an event needs a GPU, but the device is the CPU");
  const DeviceGuard guard(device);
  event_ = {device::runtime().create_event(), {device, destroy}};
}

void Event::record(StreamView stream) {
  if (empty()) throw InvalidArgument("cannot record an empty event: construct it with a device");
  const DeviceGuard guard(device());
  device::runtime().record(handle(), stream, device::EventScope::ordinary);
}

void Event::block(StreamView stream) const {
  if (empty()) return;
  // A default stream is that of the current device, so a thread that has one must keep it.
  DeviceGuard guard;
  if (!device::runtime().current_device()) guard.set(device());
  device::runtime().wait(stream, handle(), device::EventScope::ordinary);
}

bool Event::done() const {
  if (empty()) return true;
  const DeviceGuard guard(device());
  return device::runtime().finished(handle());
}

void Event::synchronize() const {
  if (empty()) return;
  const DeviceGuard guard(device());
  device::runtime().synchronize(handle());
}

}  // namespace unisono
