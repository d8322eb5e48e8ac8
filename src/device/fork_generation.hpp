#pragma once

#include <pthread.h>

namespace unisono::device {

/// A positive number that grows in the child at each fork. Unlike getpid it costs no system call.
inline int fork_generation() {
  // Only a new child writes it, while it has a single thread.
  static int generation = 1;
  [[maybe_unused]] static const int registered =
      pthread_atfork(nullptr, nullptr, [] { ++generation; });
  return generation;
}

/// Remembers the process that made it, so that a forked child leaves shared state alone.
class ProcessMark {
 public:
  [[nodiscard]] bool forked() const { return fork_generation() != generation_; }

 private:
  int generation_ = fork_generation();
};

}  // namespace unisono::device
