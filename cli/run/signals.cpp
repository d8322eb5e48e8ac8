#include "run/signals.hpp"

#include <algorithm>

namespace unisono::cli {

Signals::Signals() {
  ::sigemptyset(&held_);
  for (const int number : {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2}) {
    struct sigaction action = {};
    ::sigaction(number, nullptr, &action);
    if (action.sa_handler != SIG_IGN) ::sigaddset(&held_, number);  // As under nohup.
  }
  std::signal(SIGCHLD, SIG_DFL);  // If it were ignored, children would leave no exit status.
  ::sigaddset(&held_, SIGCHLD);
  ::sigaddset(&held_, launcher_died);
  ::pthread_sigmask(SIG_BLOCK, &held_, &original_mask_);
}

std::optional<Signal> Signals::next(std::chrono::nanoseconds patience) const {
  constexpr long second = 1'000'000'000;
  const long nanoseconds = std::max<long>(patience.count(), 0);
  const timespec time{nanoseconds / second, nanoseconds % second};
  siginfo_t info{};
  const int number = ::sigtimedwait(&held_, &info, &time);
  if (number < 0) return std::nullopt;
  // A terminal sends its keys to the whole process group, but a hang-up to the session's leader.
  return Signal{number, info.si_pid, info.si_code == SI_KERNEL && number != SIGHUP};
}

void Signals::release() const { ::pthread_sigmask(SIG_SETMASK, &original_mask_, nullptr); }

}  // namespace unisono::cli
