#include "pending_copies.hpp"

#include <vector>

#include "streams.hpp"
#include "unisono/error.hpp"

namespace unisono::pytorch {

void PendingCopies::add(std::uint64_t number, const std::shared_ptr<Operation>& operation) {
  forget_done();
  const std::lock_guard lock(mutex_);
  entries_.push_back({number, operation});
  any_ = true;
}

void PendingCopies::wait_for_each(c10::function_ref<bool(const Entry&)> chosen) {
  std::vector<std::shared_ptr<Operation>> operations;
  {
    const std::lock_guard lock(mutex_);
    for (const auto& entry : entries_) {
      if (chosen(entry)) operations.push_back(entry.operation);
    }
  }
  for (const auto& operation : operations) {
    // A capture starts on an idle GPU, and may not depend on anything outside it.
    if (is_capturing(operation->device())) continue;
    try {
      operation->wait();
    } catch (const Error&) {
      // That call's own Work reports it.
    }
  }
  if (!operations.empty()) forget_done();
}

void PendingCopies::forget_done() {
  while (true) {
    std::shared_ptr<Operation> oldest;  // Asked, and dropped, without the lock.
    {
      const std::lock_guard lock(mutex_);
      any_ = !entries_.empty();
      if (entries_.empty()) return;
      oldest = entries_.front().operation;
    }
    if (is_capturing(oldest->device()) || !oldest->done()) return;
    const std::lock_guard lock(mutex_);
    if (!entries_.empty() && entries_.front().operation == oldest) entries_.pop_front();
  }
}

}  // namespace unisono::pytorch
