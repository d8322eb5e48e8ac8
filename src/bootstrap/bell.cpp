#include "bootstrap/bell.hpp"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>
#include <ctime>

namespace unisono::bootstrap {

// std::atomic::wait will not do: it has no time-out, and its futex is private to a process.

void Bell::wake() {
  rings_.fetch_add(1, std::memory_order_release);
  syscall(SYS_futex, &rings_, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

void Bell::sleep(std::uint32_t rings, Clock::duration patience) {
  const auto seconds = std::chrono::floor<std::chrono::seconds>(patience);
  const timespec limit{seconds.count(), std::chrono::nanoseconds(patience - seconds).count()};
  syscall(SYS_futex, &rings_, FUTEX_WAIT, rings, &limit, nullptr, 0);
}

}  // namespace unisono::bootstrap
