// Ranks bring different amounts: first they exchange the counts, then the data.

#include <numeric>
#include <unisono/unisono.hpp>
#include <vector>

#include "expect.hpp"

int main() {
  auto comm = unisono::Communicator::from_env();
  const int rank = comm.rank();

  // Rank r has r tokens for every rank.
  const std::vector<std::size_t> sent(comm.size(), rank);
  const std::vector<int> tokens(sent.size() * rank, rank);

  std::vector<std::size_t> received(comm.size());
  comm.all_to_all(sent, received);
  std::vector<int> inbox(std::reduce(received.begin(), received.end()));
  comm.all_to_all(tokens, sent, inbox, received);

  std::vector<int> expected;
  for (int peer = 0; peer < comm.size(); ++peer) expected.insert(expected.end(), peer, peer);
  expect(inbox == expected, "the inbox is 1, 2, 2, 3, 3, 3, ...");

  // A scan tells each rank where its own block starts. Rank 0's output is left alone.
  std::vector<std::size_t> start{0};
  comm.exclusive_scan(std::span(sent).first(1), start);
  expect(start[0] == std::reduce(received.begin(), received.begin() + rank), "blocks are packed");
}
