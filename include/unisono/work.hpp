#pragma once

#include <chrono>
#include <exception>
#include <functional>
#include <memory>

#include "unisono/device.hpp"
#include "unisono/export.hpp"

namespace unisono {

namespace core {
class Request;
}

/// A handle to an asynchronous call or group. The work goes on whether or not anyone waits, and
/// also if every handle is dropped; its buffers must live until it is done. Copies share the work,
/// and any thread may use them. An empty handle is done.
class UNISONO_API Work {
 public:
  /// Gets the work's error, or null. It runs once, on a thread of the library or one that is in a
  /// call on the communicator; at once if its moment has passed.
  using Callback = std::function<void(std::exception_ptr)>;

  Work() = default;
  explicit Work(std::shared_ptr<core::Request> request) : request_(std::move(request)) {}

  /// Leaves things as a synchronous call does: host results are there, and the streams of GPU
  /// buffers are ordered after the work. Throws the work's error.
  void wait() const;
  /// The same, but orders `stream` in place of the buffers' own.
  void wait(StreamView stream) const;
  /// As `wait`, or returns false after `patience`; the work then goes on.
  [[nodiscard]] bool wait_for(std::chrono::nanoseconds patience) const;
  /// Returns when the work has finished on the GPU too. Throws the work's error.
  void synchronize() const;

  /// Whether the work has finished, on the GPU too, or failed. Never blocks or throws.
  [[nodiscard]] bool done() const;
  /// Why the work failed, or null if it has not.
  [[nodiscard]] std::exception_ptr error() const;
  /// The sender of a receive that has been waited for or is done, else -1.
  [[nodiscard]] int source() const;

  /// Calls back when `done` turns true.
  void on_done(Callback callback) const;
  /// Calls back as soon as `wait` would not block: for GPU buffers, before the GPU has finished.
  void on_queued(Callback callback) const;

 private:
  std::shared_ptr<core::Request> request_;
};

}  // namespace unisono
