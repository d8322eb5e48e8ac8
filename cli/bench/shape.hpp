#pragma once

#include <cstddef>
#include <vector>

#include "bench/case.hpp"

namespace unisono::bench {

/// A run of output elements, and the inputs that it is made from.
struct Segment {
  std::size_t offset = 0;
  std::size_t count = 0;
  int first_rank = 0;
  int last_rank = 0;
  std::size_t input_offset = 0;
};

/// What one call of a case looks like on one rank, in elements.
struct Shape {
  std::size_t input_count = 0;
  std::size_t output_count = 0;
  /// Where input and output start in the one buffer of an in-place call.
  std::size_t input_offset = 0;
  std::size_t output_offset = 0;
  /// The blocks of the larger buffer, if it has any. Both sides of an all_to_all have the same.
  std::vector<std::size_t> block_counts;
  std::vector<std::size_t> block_offsets;
  /// What the output must hold afterwards.
  std::vector<Segment> result;
};

Shape shape_of(const Case& settled, int rank, int ranks);

}  // namespace unisono::bench
