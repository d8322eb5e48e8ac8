#pragma once

#include <sys/types.h>

#include <system_error>
#include <vector>

#include "run/job.hpp"
#include "run/labeller.hpp"
#include "run/signals.hpp"

namespace unisono::cli {

/// The command could not be executed.
class CannotRun : public std::system_error {
 public:
  using std::system_error::system_error;
};

/// Starts every rank as a child that dies with this process, and returns their ids.
std::vector<pid_t> spawn_ranks(const Job& job, const Signals& signals, Labeller& labeller);

}  // namespace unisono::cli
