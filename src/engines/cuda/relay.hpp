#pragma once

#include <vector>

#include "engines/cuda/rounds.hpp"
#include "reduce/step_list.hpp"

namespace unisono::cuda {

/// Another way through a long staged reduction. The ranks' staging memory becomes one pool, which
/// holds the running result while each rank in turn folds its own input in; rounds serve only as
/// barriers. That costs 2n - 1 context switches a pool, where lanes cost n(n - 1).
class Relay {
 public:
  explicit Relay(const bootstrap::Team& team);

  /// Whether it gives the same bits as `rounds`, which has been started, with fewer switches.
  [[nodiscard]] bool suits(std::span<const core::Agreed> calls, const Rounds& rounds) const;

  void start(const core::Agreed& call);
  [[nodiscard]] bool is_finished() const { return round_ == last_round_; }
  void next() { ++round_; }

  /// This rank's steps before it offers or, on the leader, as it serves.
  void add_main_steps(reduce::StepList& steps) const;
  /// A follower's steps after the leader's.
  void add_collecting_steps(reduce::StepList& steps) const;

  /// Each rank's staging memory; empty until the engine has mapped it.
  std::vector<std::byte*> pool;

 private:
  [[nodiscard]] std::size_t pools_for(std::size_t bytes) const;
  [[nodiscard]] int turn() const { return static_cast<int>((round_ - 1) % team_.size()); }
  /// Visits each part of the pool, with the range of the buffers that it holds in this round.
  template <class Visit>
  void for_each_part(Visit visit) const;
  void add_copies_out(reduce::StepList& steps) const;

  const bootstrap::Team& team_;
  std::size_t part_bytes_;
  const core::Agreed* call_ = nullptr;
  std::size_t round_ = 0;
  std::size_t last_round_ = 0;
};

}  // namespace unisono::cuda
