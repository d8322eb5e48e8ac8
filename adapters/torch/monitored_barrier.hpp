#pragma once

#include <chrono>
#include <cstdint>

#include "unisono/communicator.hpp"

namespace unisono::pytorch {

/// A barrier that gives up after `timeout`, names the absent ranks on every rank, and leaves the
/// communicator usable. `round` counts these barriers, so that late messages confuse no later one.
void monitored_barrier(Communicator& communicator, std::int64_t round,
                       std::chrono::milliseconds timeout);

}  // namespace unisono::pytorch
