// Every rank gets the sum, then the maximum, of all ranks' vectors.
//   unisono run -n 4 -- build/bin/01_all_reduce

#include <iostream>
#include <unisono/unisono.hpp>
#include <vector>

#include "expect.hpp"

int main() {
  auto comm = unisono::Communicator::from_env();
  const int size = comm.size();

  std::vector<float> gradient(1000, comm.rank() + 1.0F);
  comm.all_reduce(gradient);
  expect(gradient.back() == size * (size + 1) / 2.0F, "the sum is 1 + 2 + ... + size");

  const std::vector<int> mine{comm.rank(), -comm.rank()};
  std::vector<int> greatest(2);
  comm.all_reduce(mine, greatest, unisono::Op::max);
  expect(greatest == std::vector{size - 1, 0}, "each element has its own maximum");

  if (comm.rank() == 0) std::cout << size << " ranks sum to " << gradient.back() << '\n';
}
