#pragma once

#include <c10/core/Event.h>

#include <exception>
#include <mutex>
#include <optional>

#include "operands.hpp"
#include "unisono/work.hpp"

namespace unisono::pytorch {

/// An asynchronous call with its tensors. The first thread to wait for it *settles* it: copies the
/// outputs back and lets the tensors go.
class Operation {
 public:
  /// An empty `work` stands for a call that was made synchronously on the current stream.
  Operation(const std::optional<Work>& work, Operands operands);
  Operation(const Operation&) = delete;
  Operation& operator=(const Operation&) = delete;
  /// Does not wait: the tensors of an unfinished call are passed on until it is done.
  ~Operation();

  [[nodiscard]] const Work& work() const { return work_; }
  [[nodiscard]] c10::Device device() const { return device_; }

  /// Host outputs are then there, and the current stream is ordered after the GPU ones.
  void wait();
  /// The same on a side stream, and an error is left for `error` to tell.
  void settle() noexcept;
  /// Whether the outputs are there, on the GPU too, or the call has failed. Never blocks.
  bool done();
  std::exception_ptr error();
  /// Whether a copy back goes to the storage of `tensor`.
  [[nodiscard]] bool writes_to(const at::Tensor& tensor) const;

 private:
  void finish(const Operands& operands);

  const Work work_;
  const c10::Device device_;
  std::vector<c10::weak_intrusive_ptr<c10::StorageImpl>> written_;

  // Its holder never needs the GIL, which callers of `done` and `error` hold.
  std::mutex mutex_;
  std::optional<Operands> unsettled_;
  std::optional<c10::Event> copied_;
  std::exception_ptr copy_error_;
};

}  // namespace unisono::pytorch
