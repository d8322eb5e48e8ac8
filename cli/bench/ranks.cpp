#include "bench/ranks.hpp"

#include <atomic>
#include <exception>
#include <thread>

#include "bench/unisono_contender.hpp"

namespace unisono::bench {
namespace {

void run_rank(Communicator& communicator, const Plan& plan, Device device) {
  UnisonoContender contender(communicator, device);
  run_plan(contender, plan);
}

}  // namespace

void run_as_one_rank(const Plan& plan, Device device) {
  auto communicator = Communicator::from_env();
  run_rank(communicator, plan, device);
}

void run_on_threads(const Plan& plan, Device device, int ranks) {
  auto communicators = Communicator::in_process(ranks);
  std::atomic_flag failed;
  std::exception_ptr first_error;
  std::vector<std::jthread> threads;
  threads.reserve(communicators.size());
  for (Communicator& communicator : communicators) {
    threads.emplace_back([&] {
      try {
        run_rank(communicator, plan, device);
      } catch (const std::exception& error) {
        if (!failed.test_and_set()) first_error = std::current_exception();
        communicator.abort(error.what());
      }
    });
  }
  threads.clear();
  if (first_error) std::rethrow_exception(first_error);
}

}  // namespace unisono::bench
