#pragma once

#include <memory_resource>
#include <span>
#include <vector>

#include "core/task.hpp"

namespace unisono::core {

// These throw InvalidArgument, or DeviceError for a GPU buffer without a GPU.

/// Turns a call without `parts` into a task. The task must be fresh.
void check_call(const Call& call, int rank, int size, Task& task);

/// Appends a task for the call, or one for each of its parts.
void check_call(const Call& call, int rank, int size, std::pmr::vector<Task>& tasks);

/// Refuses tasks that would run together although one writes what another uses.
void check_independent(std::span<Task* const> tasks);

/// Asks whether a GPU task's stream is being captured, unless `previous` has the same stream.
void find_capture(Task& task, const Task* previous = nullptr);

/// Refuses collectives that would run together although only some are captured.
void check_one_capture(std::span<const Task> tasks);

inline bool is_transfer(const Call& call) {
  return call.kind == CallKind::send || call.kind == CallKind::recv;
}

}  // namespace unisono::core
