#pragma once

#include <span>
#include <vector>

#include "bench/contender.hpp"
#include "unisono/calls.hpp"

namespace unisono::bench {

/// The calls of one step of a case, built once so that the clock sees only `submit`.
class StepCalls : private Calls<StepCalls> {
 public:
  /// `shape` must outlive this. `stream` is for buffers on a GPU.
  StepCalls(const Case& settled, const Shape& shape, std::span<const Slot> slots,
            const Contender& contender, StreamView stream);
  StepCalls(const StepCalls&) = delete;
  StepCalls& operator=(const StepCalls&) = delete;

  [[nodiscard]] std::span<const Call> calls() const { return calls_; }

 private:
  friend class Calls<StepCalls>;

  void submit(const Call& call) { calls_.push_back(call); }
  void add_even(const Case& settled, Buffer input, Buffer output, int rank, int ranks);
  void add_uneven(Kind kind, Buffer input, Buffer output, Blocks blocks);

  Reduction reduction_;
  std::vector<Buffer> outputs_;
  std::vector<Call> calls_;
};

}  // namespace unisono::bench
