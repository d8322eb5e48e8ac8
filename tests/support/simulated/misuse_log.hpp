#pragma once

#include <cstdio>
#include <mutex>
#include <string>
#include <vector>

#include "unisono/error.hpp"

namespace unisono::testing::simulated {

/// For what CUDA answers with an error.
[[noreturn]] inline void refuse(const std::string& cause) {
  throw DeviceError("simulated GPU: " + cause);
}

/// For what CUDA leaves undefined, or reports where nobody can listen.
class MisuseLog {
 public:
  void add(const std::string& misuse) {
    std::fprintf(stderr, "simulated GPU: %s\n", misuse.c_str());
    const std::lock_guard lock(mutex_);
    entries_.push_back(misuse);
  }

  std::vector<std::string> entries() {
    const std::lock_guard lock(mutex_);
    return entries_;
  }

 private:
  std::mutex mutex_;
  std::vector<std::string> entries_;
};

}  // namespace unisono::testing::simulated
