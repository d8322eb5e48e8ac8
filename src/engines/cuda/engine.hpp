#pragma once

#include <atomic>
#include <vector>

#include "core/board.hpp"
#include "engines/cuda/link.hpp"
#include "engines/cuda/relay.hpp"
#include "engines/cuda/steps.hpp"

namespace unisono::cuda {

/// Collectives among ranks that share a GPU. Rank 0 leads: in each round the followers stage what
/// it cannot map, it runs one kernel over all ranks' buffers, and they copy their results back.
class Engine {
 public:
  static std::size_t area_bytes(int size) { return size * sizeof(Desk); }

  Engine(Link& link, std::byte* area);

  /// Fills the entry of a GPU task.
  void describe(const core::Task& task, core::Entry& entry, core::RecordWriter& writer);

  /// Takes calls of one exchange and one device, to be fused.
  void start(std::span<const core::Agreed> calls);
  /// Does what it can without waiting. Returns whether all is queued for this rank.
  bool advance();
  /// Lets go of the staging memory, which a failed call may still hold.
  void release_staging();

  /// Changes whenever this rank gets further.
  [[nodiscard]] std::uint64_t progress() const { return round_; }
  /// Whether `rank` has yet to do its part of the current round.
  [[nodiscard]] bool is_working(int rank) const { return desks_[rank].round < round_; }

 private:
  /// Where a rank's host says what it has queued.
  struct alignas(bootstrap::line_pair) Desk {
    std::atomic<std::uint64_t> round;
    Offer offer;  // From the leader: just the event.
    std::atomic<std::uint64_t> loan_round;
    Remote loan;
  };
  enum class Phase : std::uint8_t { plan, offer, serve, collect };

  void plan_round();
  void publish_loan();
  /// Stays mapped until `release_staging`, even if the lender fails and closes.
  std::byte* borrow_loan(int lender);
  bool try_map_pool();
  bool try_stage(Remote& memory);
  bool try_offer();
  void add_steps_over_all_ranks();
  bool try_serve();
  bool try_collect();
  void publish(const Offer& offer);
  [[nodiscard]] bool stages(int rank) const;
  [[nodiscard]] Segments segments_of(int rank, std::byte* own, std::byte* loan);

  Link& link_;
  bootstrap::Team& team_;
  Desk* desks_;
  bool leads_;
  Rounds rounds_;
  Relay relay_;
  bool relays_ = false;

  std::uint64_t round_ = 0;
  std::uint32_t flag_value_ = 0;  // Counts the rounds outside graphs.

  Queue queue_;
  std::vector<StreamView> other_streams_;
  const core::Agreed* first_call_ = nullptr;
  Phase phase_ = Phase::plan;
  std::span<const Window> windows_;
  reduce::StepList steps_;
  std::vector<Mappings::Hold> loans_;

  // The leader's.
  std::vector<Offer> offers_;
  std::vector<Segments> all_segments_;
  std::vector<std::pair<std::uint64_t, std::byte*>> last_reached_;
  // A follower's.
  Offer offer_;
  Segments segments_{};
  bool holds_staging_ = false;
};

}  // namespace unisono::cuda
