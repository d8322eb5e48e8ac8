#pragma once

#include <chrono>
#include <vector>

#include "bench/contender.hpp"

namespace unisono::bench {

/// What a command line asks for.
struct Plan {
  std::vector<Case> cases;
  std::chrono::nanoseconds time_per_case{};
  std::vector<int> cores;  ///< Rank r runs on the r-th, counting round; none pins nothing.
  bool json = false;
};

/// Pins the calling thread and measures every case; rank 0 prints. All ranks call it together.
void run_plan(Contender& contender, const Plan& plan);

}  // namespace unisono::bench
