#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "core/task.hpp"
#include "device/runtime.hpp"
#include "unisono/event.hpp"
#include "unisono/stream.hpp"

namespace unisono::core {

/// Whether the task's stream is cudaStreamPerThread, which only the calling thread can name.
inline bool has_stream_of_thread(const Task& task) {
  return !task.device.is_cpu() && device::runtime().is_per_thread(task.stream);
}

/// A rank's own stream on each device, made on first use and kept.
class SideStreams {
 public:
  StreamView on(Device device);

 private:
  std::mutex mutex_;
  std::map<int, Stream> streams_;
};

/// Moves an asynchronous operation from the caller's streams to the rank's own, since by the time
/// that it is queued the caller has gone on using theirs.
class Handover {
 public:
  /// Marks the present end of the tasks' streams, and points the tasks at the side streams.
  Handover(std::span<Task> tasks, SideStreams& side_streams);

  /// Before and after the operation's work is queued.
  void begin() const;
  void end();

  /// After `end`: orders `stream`, or else the caller's streams, after the operation.
  void join(std::optional<StreamView> stream) const;
  /// Captured work counts as done, as it does not run.
  [[nodiscard]] bool is_done() const;

 private:
  struct Leg {
    StreamView caller;
    StreamView side;
    bool is_captured;
    Event event;
  };

  std::vector<Leg> legs_;
};

}  // namespace unisono::core
