#include "device/fork_generation.hpp"

#include <pthread.h>

namespace unisono::device {

int fork_generation() {
  // Only a new child writes it, while it has a single thread.
  static int generation = 1;
  [[maybe_unused]] static const int registered =
      pthread_atfork(nullptr, nullptr, [] { ++generation; });
  return generation;
}

}  // namespace unisono::device
