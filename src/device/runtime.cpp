#include "device/runtime.hpp"

#include <atomic>

#include "device/platform_runtime.hpp"

namespace unisono::device {
namespace {

std::atomic<Runtime*> stand_in{nullptr};

}  // namespace

Runtime& runtime() {
  Runtime* const replacement = stand_in.load(std::memory_order_acquire);
  return replacement != nullptr ? *replacement : platform_runtime();
}

void replace_runtime(Runtime* replacement) {
  stand_in.store(replacement, std::memory_order_release);
}

}  // namespace unisono::device
