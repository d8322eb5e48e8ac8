#include <cstdio>
#include <unisono/unisono.hpp>
#include <vector>

int main() {
  auto comm = unisono::Communicator::from_env();
  std::vector<int> values(1000, comm.rank() + 1);
  comm.all_reduce(std::span{values});
  std::printf("rank %d has %d\n", comm.rank(), values.back());
}
