#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <mutex>
#include <torch/csrc/distributed/c10d/Work.hpp>
#include <vector>

#include "operation.hpp"
#include "pending_copies.hpp"

namespace unisono::pytorch {

/// What torch says about a call, beside its tensors.
struct Request {
  c10d::OpType type = c10d::OpType::UNKNOWN;
  bool async = true;
  /// If positive, how long a wait for this one call may last.
  std::chrono::milliseconds timeout{};
};

/// An Operation as torch sees it.
class AsyncWork final : public c10d::Work {
 public:
  /// `earlier` is null for sends and receives, which keep no order with collectives.
  AsyncWork(int rank, const Request& request, std::uint64_t number,
            std::shared_ptr<Operation> operation, std::shared_ptr<PendingCopies> earlier,
            std::vector<at::Tensor> results);

  bool wait(std::chrono::milliseconds timeout) override;
  void synchronize() override { wait(kNoTimeout); }
  bool isCompleted() override;
  bool isSuccess() const override { return !operation_->error(); }
  std::exception_ptr exception() const override;
  int sourceRank() const override { return operation_->work().source(); }
  std::vector<at::Tensor> result() override { return results_; }
  std::uint64_t getSequencenumber() const override { return number_; }
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override;
  c10::intrusive_ptr<c10::ivalue::Future> getFutureResult() override;

 private:
  void finish_waiting();
  void complete(c10::ivalue::Future& future);

  const std::chrono::milliseconds timeout_;
  const std::uint64_t number_;
  const std::shared_ptr<Operation> operation_;
  const std::shared_ptr<PendingCopies> earlier_;
  const std::vector<at::Tensor> results_;
  // Made when asked for, since completing one costs a hand-off between threads.
  c10::intrusive_ptr<c10::ivalue::Future> future_;
};

}  // namespace unisono::pytorch
