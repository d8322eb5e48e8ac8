#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>

namespace unisono::bootstrap {

using Clock = std::chrono::steady_clock;

/// How often a waiting thread looks for dead peers, time-outs and interrupts.
inline constexpr std::chrono::milliseconds tick{20};

/// Lets threads of any process sleep until there is news. Ringing is one load while none sleeps.
class Bell {
 public:
  /// The news must be stored, and a sequentially consistent fence passed, before this.
  void ring() {
    if (sleepers_.load(std::memory_order_relaxed) != 0) wake();
  }

  /// Sleeps unless `has_news`, which runs once ringers are sure to see this thread.
  template <class HasNews>
  void sleep_unless(HasNews has_news, Clock::duration patience) {
    const std::uint32_t rings = rings_.load(std::memory_order_acquire);
    sleepers_.fetch_add(1, std::memory_order_relaxed);
    std::atomic_thread_fence(std::memory_order_seq_cst);
    if (!has_news()) sleep(rings, patience);
    sleepers_.fetch_sub(1, std::memory_order_relaxed);
  }

  /// `ring`, with its fence.
  void announce() {
    std::atomic_thread_fence(std::memory_order_seq_cst);
    ring();
  }

 private:
  void wake();
  void sleep(std::uint32_t rings, Clock::duration patience);

  std::atomic<std::uint32_t> sleepers_{0};
  std::atomic<std::uint32_t> rings_{0};
};

}  // namespace unisono::bootstrap
