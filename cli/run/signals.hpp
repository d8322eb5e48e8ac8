#pragma once

#include <sys/types.h>

#include <chrono>
#include <csignal>
#include <optional>

namespace unisono::cli {

/// What the keeper gets when the launcher dies.
inline constexpr int launcher_died = SIGPWR;

struct Signal {
  int number;
  pid_t sender;
  bool is_from_terminal;  ///< Then the ranks have it already.
};

/// Holds back the signals that the launcher acts on, so that it can take them one at a time.
class Signals {
 public:
  Signals();

  /// Nothing if none comes in time, or the process was stopped and continued.
  [[nodiscard]] std::optional<Signal> next(
      std::chrono::nanoseconds patience = std::chrono::hours(1)) const;

  /// Lets them act as they did before.
  void release() const;

 private:
  sigset_t held_{};
  sigset_t original_mask_{};
};

}  // namespace unisono::cli
