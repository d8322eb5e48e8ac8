#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "reduce/abort_signal.hpp"
#include "reduce/step_list.hpp"

// Steps in the form that the kernel reads. They travel in its parameters, so that a launch needs no
// memory of its own and a captured graph keeps a copy.

namespace unisono::reduce {

constexpr bool is_move(StepKind kind) { return kind == StepKind::copy || kind == StepKind::swap; }

// A block handles one tile of each buffer of a step. Many short blocks keep the accesses of the
// whole GPU close together, which its memory serves faster than those of blocks that stride.
inline constexpr std::uint32_t fold_tile_bytes = 2048;
/// A copy has one source, so it needs twice as much to keep as many loads in flight.
inline constexpr std::uint32_t move_tile_bytes = 4096;

constexpr std::uint64_t tiles_in(StepKind kind, std::uint64_t bytes) {
  return is_move(kind) ? (bytes + move_tile_bytes - 1) / move_tile_bytes
                       : (bytes + fold_tile_bytes - 1) / fold_tile_bytes;
}

struct PackedStep {
  std::uint64_t bytes;
  std::uint32_t first_block;
  /// Indices into the table's words. The sources of a scaled sum are followed by a word for each
  /// scale, and then by a bit for each that says whether that word is an address.
  std::uint16_t sources, destinations;
  std::uint16_t source_count, destination_count;
  StepKind kind;
  DataType type;  ///< With `op`, a Rule.
  Op op;
  /// The greatest power of two, up to 16, modulo which all the step's addresses are equal.
  std::uint8_t agreement;
};

inline constexpr std::size_t words_per_step = sizeof(PackedStep) / sizeof(std::uint64_t);

/// A smaller table is a prefix of a larger one.
template <std::size_t bytes>
struct StepTable {
  static constexpr std::size_t capacity = bytes / sizeof(std::uint64_t) - 2;

  const AbortSignal* abort;
  std::uint32_t step_count;
  std::uint32_t block_count;
  std::uint64_t words[capacity];  ///< The steps, then their addresses and scales.
};

// A launch copies the whole table, used or not, so it takes the smallest that fits.
using SmallTable = StepTable<512>;
using MediumTable = StepTable<8192>;
using LargeTable = StepTable<32760>;  // CUDA's limit is 32764.

struct Packing {
  std::size_t steps_taken;  ///< 0 if the first step is invalid or fits no table.
  std::size_t words_used;
};

/// Fills all of the table but `abort` with as many leading steps as fit, less the empty ones.
Packing pack_steps(const StepList& list, std::span<const StepList::Step> steps, LargeTable& table);

}  // namespace unisono::reduce
