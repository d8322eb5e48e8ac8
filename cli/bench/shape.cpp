#include "bench/shape.hpp"

#include <numeric>

namespace unisono::bench {
namespace {

/// Uneven blocks are by turns a half and three halves of the even one. In an all_to_all each rank
/// starts one turn further on, which makes the counts of sender and receiver agree.
Shape with_blocks(const Case& settled, int rank, int ranks) {
  const std::size_t even = settled.count() / ranks;
  const std::size_t excess = settled.operation.uneven ? even / 2 : 0;
  const int first_turn = settled.operation.kind == Kind::all_to_all ? rank : 0;
  Shape shape;
  for (int block = 0; block < ranks; ++block) {
    const int turn = (first_turn + block) % ranks;
    const std::size_t even_turn = turn + 1 < ranks ? even - excess : even;
    shape.block_counts.push_back(turn % 2 == 0 ? even_turn : even + excess);
  }
  shape.block_offsets.resize(ranks);
  std::exclusive_scan(shape.block_counts.begin(), shape.block_counts.end(),
                      shape.block_offsets.begin(), std::size_t{0});
  return shape;
}

Shape block_shape(const Case& settled, int rank, int ranks) {
  const Kind kind = settled.operation.kind;
  Shape shape = with_blocks(settled, rank, ranks);
  const std::size_t own_count = shape.block_counts[rank];
  const std::size_t own_offset = shape.block_offsets[rank];

  if (kind == Kind::reduce_scatter || kind == Kind::scatter) {
    const bool from_all = kind == Kind::reduce_scatter;
    shape.input_count = from_all || rank == root ? settled.count() : 0;
    shape.output_count = own_count;
    shape.output_offset = own_offset;
    shape.result = {{0, own_count, root, from_all ? ranks - 1 : root, own_offset}};
    return shape;
  }

  const bool exchange = kind == Kind::all_to_all;
  shape.input_count = exchange ? settled.count() : own_count;
  shape.input_offset = exchange ? 0 : own_offset;
  if (kind == Kind::gather && rank != root) return shape;
  shape.output_count = settled.count();
  for (int source = 0; source < ranks; ++source) {
    const std::size_t from = exchange ? with_blocks(settled, source, ranks).block_offsets[rank] : 0;
    shape.result.push_back(
        {shape.block_offsets[source], shape.block_counts[source], source, source, from});
  }
  return shape;
}

}  // namespace

Shape shape_of(const Case& settled, int rank, int ranks) {
  if (settled.operation.has_blocks()) return block_shape(settled, rank, ranks);

  const auto whole = [&](bool gives, bool gets, int first_rank, int last_rank) {
    Shape shape;
    shape.input_count = gives ? settled.count() : 0;
    shape.output_count = gets ? settled.count() : 0;
    if (gets && first_rank <= last_rank) {
      shape.result = {{0, settled.count(), first_rank, last_rank, 0}};
    }
    return shape;
  };
  const int previous = (rank + ranks - 1) % ranks;
  switch (settled.operation.kind) {
    case Kind::all_reduce:
    case Kind::all_reduce_parts:
      return whole(true, true, 0, ranks - 1);
    case Kind::reduce:
      return whole(true, rank == root, 0, ranks - 1);
    case Kind::inclusive_scan:
      return whole(true, true, 0, rank);
    case Kind::exclusive_scan:
      return whole(true, true, 0, rank - 1);
    case Kind::broadcast:
      return whole(rank == root, true, root, root);
    case Kind::send:
      return whole(rank == 0, rank == 1, 0, 0);
    case Kind::ring:
      return whole(true, true, previous, previous);
    case Kind::copy:
      return whole(rank == 0, rank == 0, 0, 0);
    default:
      return {};
  }
}

}  // namespace unisono::bench
