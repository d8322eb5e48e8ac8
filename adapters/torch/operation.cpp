#include "operation.hpp"

#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <algorithm>
#include <utility>

#include "completion.hpp"
#include "streams.hpp"
#include "unisono/error.hpp"

namespace unisono::pytorch {

Operation::Operation(const std::optional<Work>& work, Operands operands)
    : work_(work.value_or(Work())), device_(operands.device()) {
  if (work) {
    for (const auto& copy : operands.copies) {
      written_.push_back(copy.to.storage().getWeakStorageImpl());
    }
    unsettled_ = std::move(operands);
  } else if (operands.stream) {
    copied_.emplace(device_.type()).record(*operands.stream);
  }
}

Operation::~Operation() {
  if (!unsettled_) return;
  try {
    when_done(work_, [operands = *std::exchange(unsettled_, std::nullopt)] {});
  } catch (const Error&) {
    // Only in a forked child, whose copy of the memory nobody writes.
  }
}

void Operation::wait() {
  const auto stream = device_.is_cpu() ? std::nullopt : std::optional(current_stream(device_));
  if (stream) {
    work_.wait(view_of(*stream));
  } else {
    work_.wait();
  }

  std::optional<Operands> operands;  // Outlives the lock: dropping a tensor may need the GIL.
  const std::lock_guard lock(mutex_);
  operands.swap(unsettled_);
  if (operands) {
    finish(*operands);
  } else if (copied_ && stream) {
    copied_->block(*stream);
  }
  if (copy_error_) std::rethrow_exception(copy_error_);
}

void Operation::finish(const Operands& operands) try {
  operands.copy_back();
  if (!operands.stream) return;
  const c10::Stream stream = current_stream(device_);
  if (!operands.copies.empty()) copied_.emplace(device_.type()).record(stream);

  // Only the stream that waited is ordered after the call. The allocator must not hand the memory
  // out again on the one that issued it.
  if (stream == *operands.stream) return;
  const c10::impl::VirtualGuardImpl gpu(device_.type());
  for (const auto& tensor : operands.held) {
    if (!tensor.is_cpu()) gpu.recordDataPtrOnStream(tensor.storage().data_ptr(), stream);
  }
} catch (const c10::Error&) {
  copy_error_ = std::current_exception();
}

void Operation::settle() noexcept {
  try {
    const c10::OptionalStreamGuard guard(side_stream(device_));
    wait();
  } catch (const std::exception&) {
    // Kept in `work_` or `copy_error_`.
  }
}

bool Operation::done() {
  if (!work_.done()) return false;
  if (work_.error()) return true;
  if (!written_.empty()) settle();
  const std::lock_guard lock(mutex_);
  return !copied_ || copied_->query();
}

std::exception_ptr Operation::error() {
  if (auto failure = work_.error()) return failure;
  const std::lock_guard lock(mutex_);
  return copy_error_;
}

bool Operation::writes_to(const at::Tensor& tensor) const {
  return std::any_of(written_.begin(), written_.end(), [&](const auto& storage) {
    return storage._unsafe_get_target() == tensor.storage().unsafeGetStorageImpl();
  });
}

}  // namespace unisono::pytorch
