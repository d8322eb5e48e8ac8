#pragma once

#include <array>
#include <functional>

#include "engines/cuda/rounds.hpp"
#include "reduce/step_list.hpp"

namespace unisono::cuda {

/// A follower's staging memory, by Segment, at the addresses of the process that uses them.
using Segments = std::array<std::byte*, 3>;

/// Gives the leader's address for a direct buffer of a rank.
using Reach = std::function<std::byte*(const core::Agreed& call, int rank, const core::Exposure&)>;

/// A follower's copies into its lanes, before the leader's kernel.
void add_staging_steps(reduce::StepList& steps, const Window& window, int rank,
                       const Segments& segments);

/// Its copies out of them, afterwards.
void add_collecting_steps(reduce::StepList& steps, const Window& window, int rank,
                          const Segments& segments);

/// The leader's steps. Each input is read once, and each is safe in place.
void add_leader_steps(reduce::StepList& steps, const Window& window,
                      std::span<const Segments> segments, const Reach& reach);

}  // namespace unisono::cuda
