// Peers map memory from `allocate`, so calls on it, or on any part of it, need no staging copy.

#include <algorithm>
#include <unisono/unisono.hpp>

#include "expect.hpp"

int main() {
  auto comm = unisono::Communicator::from_env();
  const std::size_t shard = 100'000;

  const auto weights = comm.allocate<float>(shard * comm.size());
  const std::span<float> mine = weights.span().subspan(shard * comm.rank(), shard);
  std::ranges::fill(weights.span(), 2.0F * comm.rank());

  // In place, each rank's result lands in its own block, which all_gather then hands round.
  comm.reduce_scatter(weights.span(), unisono::Op::average);
  for (float& weight : mine) weight += 1;
  comm.all_gather(weights.span());

  expect(std::ranges::all_of(weights.span(), [&](float weight) { return weight == comm.size(); }),
         "every shard holds the average plus one");
}
