#pragma once

#include <array>
#include <span>
#include <vector>

#include "core/board.hpp"

namespace unisono::cuda {

/// The three places where a follower stages, in the order in which a large call fills them.
enum class Segment : std::uint8_t {
  own,   ///< Its own GPU memory.
  loan,  ///< Its share of the leader's, which has nothing to stage itself.
  host,  ///< A little pinned host memory, so that small calls take no GPU memory.
};

/// The GPU memory that a rank sets aside, when it first needs any.
inline constexpr std::size_t staging_bytes = std::size_t{64} << 20;

/// Lanes start on multiples of this.
inline constexpr std::size_t lane_alignment = 256;

/// `width`, or less if the settings cap a piece.
std::size_t capped_width(const bootstrap::Team& team, std::size_t width);

/// The same range of every block of one call, and where followers stage it. Lanes lie as the blocks
/// of a call in place would: one for each part, or one for each rank if either buffer is split.
struct Window {
  const core::Agreed* call = nullptr;
  std::size_t from = 0;
  std::size_t width = 0;
  bool is_staged = false;
  Segment segment = Segment::own;
  std::size_t offset = 0;  ///< Of the scale, if any follower has one on the GPU; lanes follow.
  std::size_t first_lane = 0;
  std::size_t lane_bytes = 0;

  [[nodiscard]] std::size_t input_lane(int rank, int part, int destination) const {
    return lane(call->plan().splits_input() ? destination : rank, part);
  }
  [[nodiscard]] std::size_t output_lane(int rank, int part, int source) const {
    return lane(call->plan().splits_output() ? source : rank, part);
  }

 private:
  [[nodiscard]] std::size_t lane(int block, int part) const {
    const core::Plan& plan = call->plan();
    return first_lane + (plan.splits_input() || plan.splits_output() ? block : part) * lane_bytes;
  }
};

/// Cuts calls into rounds, each of which is one kernel of the leader. A round costs a context
/// switch for every process, so it takes as much as the staging memory holds. Every rank works out
/// the same rounds.
class Rounds {
 public:
  Rounds(const bootstrap::Team& team, std::size_t host_bytes);

  /// What each follower has of the leader's staging memory.
  [[nodiscard]] std::size_t loan_bytes() const { return capacity_[index(Segment::loan)]; }

  void start(std::span<const core::Agreed> calls);
  [[nodiscard]] bool is_finished() const { return next_ == needs_.size(); }
  [[nodiscard]] bool stages_anything() const;
  /// How many rounds a call with one lane of that length takes.
  [[nodiscard]] std::size_t rounds_for(std::size_t bytes) const;
  /// Plans the next round.
  std::span<const Window> next();
  [[nodiscard]] bool uses(Segment segment) const { return used_[index(segment)] != 0; }

 private:
  struct Need {
    const core::Agreed* call;
    std::size_t bytes;  // Of its longest block.
    std::size_t lanes;
    std::size_t scale_bytes;
  };

  static std::size_t index(Segment segment) { return static_cast<std::size_t>(segment); }
  [[nodiscard]] Need need_of(const core::Agreed& call) const;
  [[nodiscard]] bool rest_fits_host() const;
  void fill(Segment segment);

  const bootstrap::Team& team_;
  std::array<std::size_t, 3> capacity_;
  std::array<std::size_t, 3> used_{};
  std::vector<Need> needs_;
  std::size_t next_ = 0;
  std::size_t from_ = 0;
  std::vector<Window> windows_;
};

}  // namespace unisono::cuda
