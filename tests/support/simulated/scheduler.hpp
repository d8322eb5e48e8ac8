#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "support/simulated/misuse_log.hpp"

namespace unisono::testing::simulated {

/// Tries to do a piece of GPU work, and returns false to be tried again later. It may throw an
/// Error, which is a fault of the device.
using Action = std::function<bool()>;

/// Rises with each task. Task 0 has always finished.
using TaskId = std::uint64_t;

/// The hardware: runs tasks on a thread of its own, each after those that it depends on.
class Scheduler {
 public:
  /// With `in_order`, a task also waits for all earlier ones of its device. Without, the newest
  /// task that may run goes first.
  Scheduler(bool in_order, MisuseLog& log) : in_order_(in_order), log_(log) {}
  /// Drops the tasks that have not run.
  ~Scheduler();

  /// An empty action only marks a point in the order.
  TaskId submit(int device, std::vector<TaskId> dependencies, Action action = {});

  /// As in CUDA, both throw ever after a fault.
  bool finished(TaskId task);
  void wait(TaskId task);

  /// Waits for all that has been submitted to the device so far.
  void drain(int device);

 private:
  struct Task {
    int device = 0;
    Action action;
    int unmet = 0;
    std::vector<TaskId> dependents;
  };

  void work();
  bool run_one(std::unique_lock<std::mutex>& lock);
  void retire(TaskId task);

  const bool in_order_;
  MisuseLog& log_;
  std::mutex mutex_;
  std::condition_variable submitted_, retired_;
  std::map<TaskId, Task> pending_;
  std::set<TaskId, std::greater<>> ready_;
  std::map<int, TaskId> last_of_device_;
  TaskId last_ = 0;
  std::optional<std::string> fault_;
  bool stopping_ = false;
  std::thread worker_;  // Starts with the first task, so that an unused GPU can be forked.
};

}  // namespace unisono::testing::simulated
