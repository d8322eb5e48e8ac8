// Ranks on a grid of two columns reduce along its rows; the two ends also talk alone.

#include <algorithm>
#include <array>
#include <unisono/unisono.hpp>

#include "expect.hpp"

int main() {
  auto world = unisono::Communicator::from_env();
  const int last = world.size() - 1;

  // All ranks call split.
  unisono::Communicator row = world.split(world.rank() / 2).value();
  std::array greatest{world.rank()};
  row.all_reduce(greatest, unisono::Op::max);
  expect(greatest[0] == std::min(world.rank() | 1, last), "the maximum is the row's own");

  // Only members call subgroup. Their new ranks follow the list.
  if (last > 0 && (world.rank() == 0 || world.rank() == last)) {
    unisono::Communicator ends = world.subgroup(std::array{last, 0});
    std::array sender{world.rank()};
    ends.broadcast(sender, 0);
    expect(sender[0] == last, "the first in the list is rank 0");
  }
}
