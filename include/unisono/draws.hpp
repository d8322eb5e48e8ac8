#pragma once

#include <cstdint>

#include "unisono/generator.hpp"
#include "unisono/random/distributions.hpp"
#include "unisono/random/philox.hpp"

// Random numbers inside your own CUDA kernels and host loops. This header needs nothing else
// installed, and no compiler flag but C++20.

namespace unisono {

namespace random {

/// The values at the four positions of one block.
template <class Distribution>
UNISONO_HOST_DEVICE Pack<typename Distribution::Value, 4> draw_block(
    const Distribution& distribution, const GeneratorState& state, std::uint64_t block) {
  Pack<Words<4>, Distribution::planes> words{};
  for (int plane = 0; plane < Distribution::planes; ++plane) {
    words[plane] =
        philox(state.seed, state.stream, block_in_plane(block, Distribution::first_plane + plane));
  }
  Pack<typename Distribution::Value, 4> values{};
  for (int i = 0; i < 4; i += Distribution::group) transform(distribution, words, i, values);
  return values;
}

/// Four values from `start`, 0 to 3, of two blocks side by side. A variable index would move them
/// out of a GPU's registers.
template <class T>
UNISONO_HOST_DEVICE Pack<T, 4> splice(const Pack<T, 4>& front, const Pack<T, 4>& back,
                                      unsigned start) {
  using Five = Pack<T, 5>;
  const Five five = (start & 2U) != 0 ? Five{{front[2], front[3], back[0], back[1], back[2]}}
                                      : Five{{front[0], front[1], front[2], front[3], back[0]}};
  return (start & 1U) != 0 ? Pack<T, 4>{{five[1], five[2], five[3], five[4]}}
                           : Pack<T, 4>{{five[0], five[1], five[2], five[3]}};
}

}  // namespace random

/// The positions that `ParallelGenerator::draw` set aside; pass it to a kernel by value. Reading
/// changes nothing: an index always gives the value that a fill would have put there.
class Draws {
 public:
  /// If `live` is not null, it is the state when the kernel runs, and `start.offset` adds to it.
  Draws(const GeneratorState& start, std::uint64_t count, const GeneratorState* live = nullptr)
      : start_(start), count_(count), live_(live) {}

  /// Indices from here on belong to the generator's next use.
  [[nodiscard]] UNISONO_HOST_DEVICE std::uint64_t size() const { return count_; }

  template <class Distribution>
  [[nodiscard]] UNISONO_HOST_DEVICE typename Distribution::Value at(
      std::uint64_t index, const Distribution& distribution) const {
    const GeneratorState state = start();
    const std::uint64_t position = state.offset + index;
    const auto block = random::draw_block(distribution, state, position / random::block_positions);
    return random::splice(block, block, position % random::block_positions)[0];
  }

  /// The values at `index` and the next three. They cost as much as one call of `at` where the
  /// position is a multiple of 4, and two elsewhere.
  template <class Distribution>
  [[nodiscard]] UNISONO_HOST_DEVICE random::Pack<typename Distribution::Value, 4> four_at(
      std::uint64_t index, const Distribution& distribution) const {
    const GeneratorState state = start();
    const std::uint64_t block = (state.offset + index) / random::block_positions;
    const unsigned skipped = (state.offset + index) % random::block_positions;
    const auto front = random::draw_block(distribution, state, block);
    if (skipped == 0) return front;
    return random::splice(front, random::draw_block(distribution, state, block + 1), skipped);
  }

  /// The state at index 0. For a GPU's draws, only its kernels may ask.
  [[nodiscard]] UNISONO_HOST_DEVICE GeneratorState start() const {
    if (live_ == nullptr) return start_;
    return {live_->seed, live_->stream, live_->offset + start_.offset};
  }

 private:
  GeneratorState start_;
  std::uint64_t count_;
  const GeneratorState* live_;
};

}  // namespace unisono
