#pragma once

#include <chrono>
#include <cstddef>

#include "bench/contender.hpp"
#include "unisono/error.hpp"

namespace unisono::bench {

class WrongResult : public Error {
 public:
  using Error::Error;
};

/// The time of one step, the same on every rank.
struct Measurement {
  double median_us = 0;
  double best_us = 0;
  std::size_t samples = 0;
  std::size_t steps_per_sample = 0;
};

/// Checks one step of the case, then times it for about `budget`. All ranks call it together, and
/// all throw WrongResult if the check fails on any. `crowded` says that ranks share cores.
Measurement measure(Contender& contender, const Case& settled, std::chrono::nanoseconds budget,
                    bool crowded);

}  // namespace unisono::bench
