#include "completion.hpp"

#include <pthread.h>

#include <array>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>

namespace unisono::pytorch {
namespace {

// A future's callback may make a call and wait for that call's future. So the tasks that a thread
// asks for go to the next thread, and each thread still runs its own in order.
constexpr std::size_t lane_count = 4;
thread_local std::size_t next_lane = 0;

class CompletionThreads {
 public:
  /// Never destroyed, as the library may call back at any time. A forked child starts afresh.
  static CompletionThreads& instance() {
    static CompletionThreads* threads = [] {
      pthread_atfork(nullptr, nullptr, [] { threads = new CompletionThreads; });
      return new CompletionThreads;
    }();
    return *threads;
  }

  Work::Callback hand_over(Task task) {
    const std::size_t lane = next_lane;
    start(lane);
    // However the callback is copied, none of the task stays behind in it.
    return [this, lane, slot = std::make_shared<Task>(std::move(task))](const std::exception_ptr&) {
      const std::lock_guard lock(mutex_);
      lanes_[lane].tasks.push_back(std::exchange(*slot, nullptr));
      ++unfinished_;
      lanes_[lane].wake.notify_one();
    };
  }

  void stop() {
    std::unique_lock lock(mutex_);
    idle_.wait_for(lock, patience_at_exit, [&] { return unfinished_ == 0; });
    stopped_ = true;
  }

 private:
  struct Lane {
    std::once_flag started;
    std::deque<Task> tasks;
    std::condition_variable wake;
  };

  void start(std::size_t lane) {
    std::call_once(lanes_[lane].started, [&] {
      std::thread([this, lane] {
        pthread_setname_np(pthread_self(), "unisono-torch");
        next_lane = (lane + 1) % lane_count;
        serve(lanes_[lane]);
      }).detach();
    });
  }

  [[noreturn]] void serve(Lane& lane) {
    std::unique_lock lock(mutex_);
    while (true) {
      lane.wake.wait(lock, [&] { return !stopped_ && !lane.tasks.empty(); });
      Task task = std::exchange(lane.tasks.front(), nullptr);
      lane.tasks.pop_front();
      lock.unlock();
      task();
      task = nullptr;
      lock.lock();
      if (--unfinished_ == 0) idle_.notify_all();
    }
  }

  std::mutex mutex_;
  std::array<Lane, lane_count> lanes_;
  std::condition_variable idle_;
  std::size_t unfinished_ = 0;
  bool stopped_ = false;
};

}  // namespace

void when_queued(const Work& work, Task task) {
  work.on_queued(CompletionThreads::instance().hand_over(std::move(task)));
}

void when_done(const Work& work, Task task) {
  work.on_done(CompletionThreads::instance().hand_over(std::move(task)));
}

void stop_completions() { CompletionThreads::instance().stop(); }

}  // namespace unisono::pytorch
