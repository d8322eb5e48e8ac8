#pragma once

#include "device/random/fill.hpp"
#include "unisono/draws.hpp"

namespace unisono::random {

/// Runs on the calling thread, with the best instruction set that Highway allows.
void fill_on_host(const Fill& fill, const Draws& draws);

}  // namespace unisono::random
