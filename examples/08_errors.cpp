// Misuse is an exception that names the rank, never a hang. It needs two ranks or more.

#include <iostream>
#include <unisono/unisono.hpp>
#include <vector>

#include "expect.hpp"

int main() {
  auto comm = unisono::Communicator::from_env();
  expect(comm.size() > 1, "there is a peer to disagree with");

  std::vector<float> data(comm.rank() == 1 ? 999 : 1000, 1);
  try {
    comm.all_reduce(data);
    expect(false, "counts that differ are noticed");
  } catch (const unisono::MismatchError& error) {
    if (comm.rank() == 0) std::cout << error.what() << '\n';
  }

  // No buffer has changed, and the communicator still works.
  data.resize(1000, 1);
  comm.all_reduce(data);
  expect(data.front() == comm.size(), "the second try works");

  // A rank that leaves, aborts or dies fails the calls that need it.
  if (comm.rank() == 1) return 0;
  try {
    comm.barrier();
    expect(false, "the missing rank is noticed");
  } catch (const unisono::PeerError& error) {
    expect(error.rank() == 1, "the error names it");
    if (comm.rank() == 0) std::cout << error.what() << '\n';
  }
}
