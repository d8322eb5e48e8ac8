#pragma once

#include "run/job.hpp"
#include "run/signals.hpp"

namespace unisono::cli {

/// Starts the ranks, passes signals on, and ends all that they started. Reports the first failure
/// and returns its exit code, or 0.
int keep_ranks(const Job& job, const Signals& signals);

}  // namespace unisono::cli
