#include "core/handover.hpp"

#include <algorithm>

#include "unisono/device_guard.hpp"

namespace unisono::core {

StreamView SideStreams::on(Device device) {
  const std::lock_guard lock(mutex_);
  return streams_.try_emplace(device.index(), device).first->second;
}

Handover::Handover(std::span<Task> tasks, SideStreams& side_streams) {
  for (Task& task : tasks) {
    if (task.device.is_cpu()) continue;
    auto leg = std::ranges::find_if(legs_, [&](const Leg& known) {
      return known.event.device() == task.device && known.caller == task.stream;
    });
    if (leg == legs_.end()) {
      leg = legs_.insert(
          leg, {task.stream, side_streams.on(task.device), task.capture != 0, Event(task.device)});
      leg->event.record(task.stream);
    }
    task.stream = leg->side;
  }
}

void Handover::begin() const {
  for (const Leg& leg : legs_) leg.event.block(leg.side);
}

void Handover::end() {
  for (Leg& leg : legs_) leg.event.record(leg.side);
}

void Handover::join(std::optional<StreamView> stream) const {
  for (const Leg& leg : legs_) {
    // The default stream is the current device's.
    const DeviceGuard guard(leg.event.device());
    leg.event.block(stream.value_or(leg.caller));
  }
}

bool Handover::is_done() const {
  return std::ranges::all_of(legs_,
                             [](const Leg& leg) { return leg.is_captured || leg.event.done(); });
}

}  // namespace unisono::core
