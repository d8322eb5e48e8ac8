#pragma once

#include "unisono/device.hpp"
#include "unisono/device_resource.hpp"
#include "unisono/export.hpp"

// What cudaEvent_t points to.
struct CUevent_st;  // NOLINT(readability-identifier-naming)

namespace unisono {

/// Owns a CUDA event, which marks a point in a stream. One that was never recorded is done.
class UNISONO_API Event {
 public:
  /// Empty: it is done, and cannot be recorded.
  Event() = default;
  /// The CPU has no events: it is an InvalidArgument.
  explicit Event(Device device);

  /// Marks the work queued so far on a stream of the event's device, in place of any earlier mark.
  void record(StreamView stream);
  /// Makes later work on `stream`, of any device, wait for the marked work. The host does not wait.
  void block(StreamView stream) const;
  /// Whether the marked work has finished.
  [[nodiscard]] bool done() const;
  /// Returns when it has.
  void synchronize() const;

  [[nodiscard]] CUevent_st* handle() const { return event_.get(); }
  [[nodiscard]] Device device() const { return event_.get_deleter().device(); }
  [[nodiscard]] bool empty() const { return !event_; }

 private:
  detail::DeviceResource<CUevent_st> event_;
};

}  // namespace unisono
