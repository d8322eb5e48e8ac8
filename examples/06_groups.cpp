// Calls in a group do not wait for each other, and its collectives share one exchange.

#include <unisono/unisono.hpp>
#include <vector>

#include "expect.hpp"

int main() {
  auto comm = unisono::Communicator::from_env();
  const int next = (comm.rank() + 1) % comm.size();
  const int previous = (comm.rank() + comm.size() - 1) % comm.size();
  unisono::Group group;

  // Outside a group, every rank would wait in its send.
  const std::vector<int> outgoing(100'000, comm.rank());
  std::vector<int> incoming(outgoing.size());
  group.on(comm).send(outgoing, next);
  group.on(comm).recv(incoming, previous);
  group.run();
  expect(incoming.back() == previous, "the ring has turned");

  std::vector<std::vector<float>> biases(100, std::vector<float>(64, 1));
  for (std::vector<float>& bias : biases) group.on(comm).all_reduce(bias);
  group.run();
  expect(biases.back().back() == comm.size(), "all hundred are reduced");
}
