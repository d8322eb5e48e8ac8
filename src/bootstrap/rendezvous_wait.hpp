#pragma once

#include <poll.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <span>

#include "bootstrap/system_error.hpp"
#include "unisono/settings.hpp"

namespace unisono::bootstrap {

/// The time that a rank gives to joining, spent in short pauses between checks for interrupts.
class Wait {
 public:
  static constexpr std::chrono::milliseconds tick{20};

  explicit Wait(const Settings& settings) : settings_(settings), limit_(settings.timeout) {}

  [[nodiscard]] std::chrono::milliseconds left() const { return limit_ - elapsed(); }
  [[nodiscard]] bool is_over() const { return elapsed() >= limit_; }
  [[nodiscard]] double timeout_seconds() const {
    return std::chrono::duration<double>(settings_.timeout).count();
  }

  void end_in(std::chrono::milliseconds time) { limit_ = elapsed() + time; }

  /// Calls the user's check if a tick has passed since the last time, and says whether one has.
  bool check_interrupt() {
    if (elapsed() < next_check_) return false;
    next_check_ = elapsed() + tick;
    if (settings_.check_interrupt) settings_.check_interrupt();
    return true;
  }

  /// Returns when a descriptor has an event, a signal comes, or `longest` has passed.
  void pause(std::span<pollfd> descriptors, std::chrono::milliseconds longest = tick) const {
    const auto time = std::clamp(left(), std::chrono::milliseconds(0), longest);
    if (::poll(descriptors.data(), descriptors.size(), static_cast<int>(time.count())) < 0 &&
        errno != EINTR) {
      throw_system_error("wait for the other ranks");
    }
  }

 private:
  using Clock = std::chrono::steady_clock;

  [[nodiscard]] std::chrono::milliseconds elapsed() const {
    return std::chrono::duration_cast<std::chrono::milliseconds>(Clock::now() - start_);
  }

  const Settings& settings_;
  Clock::time_point start_ = Clock::now();
  std::chrono::milliseconds limit_;
  std::chrono::milliseconds next_check_ = tick;
};

}  // namespace unisono::bootstrap
