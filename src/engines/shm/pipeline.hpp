#pragma once

#include <atomic>
#include <optional>
#include <vector>

#include "core/board.hpp"
#include "engines/shm/folder.hpp"
#include "engines/shm/peer_memory.hpp"
#include "engines/shm/schedule.hpp"

namespace unisono::shm {

/// Carries out a Schedule. Each rank stages what peers cannot reach, works on its share, and
/// collects what they could not deliver. Two rising counters a rank order it all: the rounds that
/// it has staged, and those that it has worked.
class Pipeline {
 public:
  static std::size_t area_bytes(int size) { return size * rank_stride; }

  Pipeline(bootstrap::Team& team, std::byte* area, PeerMemory& memory, Folder& folder);

  /// Stages round 0 of the first call of an exchange, to fill the wait for the peers' records.
  /// `tasks` are its parts, and all have to be staged.
  void stage_early(const core::Task* tasks);
  /// Forgets that, if the call does not start. Every rank calls this for every exchange.
  void end_exchange() {
    ++base_;
    staged_early_ = false;
  }

  void start(const core::Agreed& call);
  /// Does what it can without waiting. Returns whether the call is finished for this rank.
  bool advance();

  /// Changes whenever this rank gets further.
  [[nodiscard]] std::uint64_t progress() const { return base_ + staged_ + worked_ + collected_; }
  /// Whether `rank` has work left in the running call.
  [[nodiscard]] bool is_working(int rank) const { return !has_reached(worked(rank), rounds_); }

 private:
  using Counter = std::atomic<std::uint64_t>;

  /// One part of one rank. A null address means that it goes through the rank's lanes.
  struct Party {
    const std::byte* input = nullptr;
    std::byte* output = nullptr;
  };

  static constexpr std::size_t counters_bytes = 2 * bootstrap::line_pair;
  static constexpr std::size_t rank_stride = counters_bytes + 2 * Schedule::staging_bytes;

  [[nodiscard]] Counter& staged(int rank) const;
  [[nodiscard]] Counter& worked(int rank) const;
  [[nodiscard]] std::byte* lane(int rank, int worker, int part, std::size_t round) const;
  [[nodiscard]] bool has_reached(const Counter& counter, std::size_t rounds) const {
    return counter.load(std::memory_order_acquire) >= base_ + rounds;
  }
  void publish(Counter& counter, std::size_t rounds);
  [[nodiscard]] Party& party(int rank, int part) { return parties_[rank * parts_ + part]; }

  [[nodiscard]] bool can_work(std::size_t round) const;
  [[nodiscard]] bool can_collect(std::size_t round) const;
  /// Collects one round and stages another in the same slot; either may be `none`.
  void turn_slot(const core::Task* tasks, std::size_t collect, std::size_t stage);
  /// Whether this rank will next overwrite the lanes that it reads.
  [[nodiscard]] bool takes_lanes() const;
  void work(std::size_t round);
  void fold(std::size_t round);
  void deliver_slice(std::size_t round);
  void pull(std::size_t round);
  const std::byte* source_piece(int source, int part, std::size_t round);
  std::byte* scratch(int part);

  static constexpr std::size_t none = ~std::size_t{0};
  /// From here on, one round takes longer than waking a peer.
  static constexpr std::size_t long_block_bytes = std::size_t{256} << 10;

  bootstrap::Team& team_;
  std::byte* area_;
  PeerMemory& memory_;
  Folder& folder_;
  int rank_;

  std::uint64_t base_ = 0;  // The counters' value at the start of the call; equal on all ranks.
  bool staged_early_ = false;
  std::array<std::size_t, 2> swaps_{};  // How often each slot has changed hands; equal too.

  std::optional<core::Agreed> call_;
  std::optional<Schedule> schedule_;
  std::vector<Party> parties_;
  std::vector<int> awaited_;  // Peers whose lanes this rank works on.
  std::vector<std::byte> scratch_;
  int parts_ = 1;
  bool visits_peers_ = false;  // Whether this rank works on their own buffers.
  bool streams_output_ = false;
  bool is_long_ = false;
  std::size_t rounds_ = 0;
  std::size_t staged_ = 0;
  std::size_t worked_ = 0;
  std::size_t collected_ = 0;
};

}  // namespace unisono::shm
