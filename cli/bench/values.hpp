#pragma once

#include <cstddef>
#include <vector>

#include "bench/case.hpp"

namespace unisono::bench {

/// Inputs repeat after this many elements. It is prime, so no piece or vector size divides it.
inline constexpr std::size_t period = 251;

/// What a rank passes to a scaled sum.
constexpr int scale_of(int rank) { return 1 + rank % 2; }

/// One period of a contributor's input, from element `start` on. A contributor is a rank, or a
/// part of one: rank * parts + part.
std::vector<std::byte> input_period(const Case& settled, std::size_t contributor,
                                    std::size_t start);

/// One period of what the operation makes of the inputs of contributors `first` to `last`.
std::vector<std::byte> result_period(const Case& settled, std::size_t first, std::size_t last,
                                     std::size_t start);

/// How many steps may follow one another on fresh inputs before a float could overflow.
std::size_t steps_until_overflow(const Case& settled, int ranks);

}  // namespace unisono::bench
