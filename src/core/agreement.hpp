#pragma once

#include <span>

#include "core/board.hpp"

namespace unisono::core {

/// Which engine carries a collective out. Every rank finds the same from the records.
enum class Route : std::uint8_t {
  eager,     ///< All inputs came with the records.
  pipeline,  ///< Through host memory, whatever the buffers are.
  one_gpu,   ///< All buffers are on one GPU.
  empty,     ///< There are no bytes.
};

/// Compares the records of a complete exchange with this rank's `tasks`, and sets the route of
/// each. Throws the same MismatchError on every rank unless all agree.
void agree(const Board& board, int rank, std::span<const Task> tasks, std::size_t calls_left,
           Route* routes);

}  // namespace unisono::core
