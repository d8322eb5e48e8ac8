#pragma once

#include "bench/plan.hpp"

namespace unisono::bench {

/// Measures unisono as the rank that a launcher made this process, or alone.
void run_as_one_rank(const Plan& plan, Device device);

/// Measures unisono with a thread for each rank. Throws the first error of any.
void run_on_threads(const Plan& plan, Device device, int ranks);

}  // namespace unisono::bench
