#pragma once

#include <fmt/core.h>

#include <array>
#include <atomic>

#include "core/task.hpp"
#include "device/runtime.hpp"

namespace unisono::core {

/// Throws InvalidArgument("<call>: <message>").
[[noreturn, gnu::cold]] void throw_refusal(CallKind kind, fmt::string_view format,
                                           fmt::format_args arguments);

template <class... Arguments>
[[noreturn, gnu::cold, gnu::noinline]] void refuse(CallKind kind,
                                                   fmt::format_string<Arguments&...> format,
                                                   Arguments... arguments) {
  throw_refusal(kind, format, fmt::make_format_args(arguments...));
}

/// Asking CUDA costs as much as a small collective, so pages that passed are remembered.
inline bool host_can_access(const void* data) {
  static std::array<std::atomic<std::uintptr_t>, 256> passed{};
  const std::uintptr_t page = reinterpret_cast<std::uintptr_t>(data) >> 12;
  auto& slot = passed[page % passed.size()];
  if (slot.load(std::memory_order_relaxed) == page) return true;
  if (device::runtime().host_cannot_access(data)) return false;
  slot.store(page, std::memory_order_relaxed);
  return true;
}

/// Checks one buffer on its own: its type, size and pointer.
void check_buffer(CallKind kind, const char* name, const ConstBuffer& buffer);

/// Sets the task's device and stream from its GPU buffers. `second` may be null.
void find_gpu(const ConstBuffer& first, const ConstBuffer* second, Task& task);

/// Checks the operator against the task's type and device, and sets its loop and scale.
void check_reduction(const Reduction& reduction, Task& task);

}  // namespace unisono::core
