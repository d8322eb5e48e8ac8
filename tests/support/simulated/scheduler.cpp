#include "support/simulated/scheduler.hpp"

#include <algorithm>
#include <chrono>
#include <utility>

namespace unisono::testing::simulated {
namespace {

constexpr std::chrono::microseconds shortest_nap{20};
constexpr std::chrono::microseconds longest_nap{1000};

}  // namespace

Scheduler::~Scheduler() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  submitted_.notify_one();
  if (worker_.joinable()) worker_.join();
}

TaskId Scheduler::submit(int device, std::vector<TaskId> dependencies, Action action) {
  const std::lock_guard lock(mutex_);
  const TaskId id = ++last_;
  if (in_order_) dependencies.push_back(std::exchange(last_of_device_[device], id));
  Task& task = pending_[id] = {device, std::move(action), 0, {}};
  for (const TaskId dependency : dependencies) {
    if (const auto found = pending_.find(dependency); found != pending_.end()) {
      found->second.dependents.push_back(id);
      ++task.unmet;
    }
  }
  if (task.unmet == 0) {
    ready_.insert(id);
    submitted_.notify_one();
  }
  if (!worker_.joinable()) worker_ = std::thread([this] { work(); });
  return id;
}

bool Scheduler::finished(TaskId task) {
  const std::lock_guard lock(mutex_);
  if (fault_) refuse(*fault_);
  return !pending_.contains(task);
}

void Scheduler::wait(TaskId task) {
  std::unique_lock lock(mutex_);
  retired_.wait(lock, [&] { return !pending_.contains(task); });
  if (fault_) refuse(*fault_);
}

void Scheduler::drain(int device) {
  std::unique_lock lock(mutex_);
  retired_.wait(lock, [&, last = last_] {
    return std::none_of(pending_.begin(), pending_.upper_bound(last),
                        [&](const auto& entry) { return entry.second.device == device; });
  });
}

void Scheduler::work() {
  std::unique_lock lock(mutex_);
  auto nap = shortest_nap;
  while (!stopping_) {
    const TaskId seen = last_;
    if (run_one(lock) || last_ != seen) {
      nap = shortest_nap;
    } else if (ready_.empty()) {
      submitted_.wait(lock, [&] { return stopping_ || !ready_.empty(); });
    } else {
      // Nothing tells us when another process writes a flag.
      submitted_.wait_for(lock, nap);
      nap = std::min(nap * 3 / 2, longest_nap);
    }
  }
}

bool Scheduler::run_one(std::unique_lock<std::mutex>& lock) {
  // Only this thread removes tasks, so the iterator and the action outlast the unlocking.
  for (const TaskId id : ready_) {
    const Action& action = pending_.at(id).action;
    bool done = true;
    lock.unlock();
    try {
      if (action) done = action();
      lock.lock();
    } catch (const Error& error) {
      log_.add(error.what());
      lock.lock();
      fault_ = std::string("the device faulted earlier: ") + error.what();
    }
    if (done) {
      retire(id);
      return true;
    }
  }
  return false;
}

void Scheduler::retire(TaskId task) {
  for (const TaskId dependent : pending_.at(task).dependents) {
    if (--pending_.at(dependent).unmet == 0) ready_.insert(dependent);
  }
  ready_.erase(task);
  pending_.erase(task);
  retired_.notify_all();
}

}  // namespace unisono::testing::simulated
