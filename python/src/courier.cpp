#include "courier.hpp"

#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "gil.hpp"

namespace unisono::python::courier {
namespace {

namespace nb = nanobind;
using Task = std::function<void()>;

class Courier {
 public:
  void post(Task* task) {
    const std::lock_guard lock(mutex_);
    due_.push_back(task);
    changed_.notify_one();
  }

  void stop() {
    post(nullptr);
    without_gil([this] { thread_.join(); });
  }

 private:
  std::vector<Task*> take() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return !due_.empty(); });
    return std::exchange(due_, {});
  }

  void run() {
    for (;;) {
      const std::vector<Task*> tasks = take();
      const nb::gil_scoped_acquire gil;
      for (Task* due : tasks) {
        const std::unique_ptr<Task> task(due);
        if (!task) return;
        try {
          (*task)();
        } catch (nb::python_error& error) {
          error.discard_as_unraisable("a callback of unisono.Work");
        }
      }
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Task*> due_;
  std::thread thread_{[this] { run(); }};
};

Courier* instance = nullptr;  // Never freed: callbacks may come until the process ends.
bool stopped = false;
unsigned forks = 0;

}  // namespace

Work::Callback deliver(Task task) {
  if (instance == nullptr && !stopped) instance = new Courier;
  return [courier = instance, due = new Task(std::move(task))](const std::exception_ptr&) {
    if (courier != nullptr) courier->post(due);
  };
}

void stop() {
  if (!std::exchange(stopped, true) && instance != nullptr) instance->stop();
}

void forget() {
  instance = nullptr;
  ++forks;
}

unsigned generation() { return forks; }

}  // namespace unisono::python::courier
