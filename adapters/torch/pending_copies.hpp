#pragma once

#include <c10/util/FunctionRef.h>

#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>

#include "operation.hpp"

namespace unisono::pytorch {

/// Programs count on a group's collectives taking effect in order: they wait only for the last, or
/// feed one's output to the next. The library keeps that order; this extends it to the copies back.
class PendingCopies {
 public:
  /// Takes the collective with this sequence number.
  void add(std::uint64_t number, const std::shared_ptr<Operation>& operation);

  void wait_for_those_before(std::uint64_t number) {
    if (any_) wait_for_each([&](const Entry& entry) { return entry.number < number; });
  }

  void wait_for_writers_of(const at::Tensor& tensor) {
    if (any_) wait_for_each([&](const Entry& entry) { return entry.operation->writes_to(tensor); });
  }

 private:
  struct Entry {
    std::uint64_t number;
    std::shared_ptr<Operation> operation;
  };

  void wait_for_each(c10::function_ref<bool(const Entry&)> chosen);
  void forget_done();

  std::mutex mutex_;
  std::deque<Entry> entries_;
  std::atomic<bool> any_ = false;
};

}  // namespace unisono::pytorch
