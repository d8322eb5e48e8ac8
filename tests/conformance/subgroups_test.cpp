#include <algorithm>

#include "conformance/harness/scenario.hpp"

namespace unisono::conformance {
namespace {

/// The parent's ranks in the order of `comm`, as its members report them.
std::vector<int> members_of(Communicator& comm, int parent_rank) {
  std::vector<int> members(comm.size());
  comm.all_gather(std::array{parent_rank}, members);
  return members;
}

/// With the parent's memory, which subgroups map too.
void check_every_collective(Rank& self, Communicator& comm) {
  for (Case tested : every_collective()) {
    tested.seed = static_cast<int>(tested.kind);
    tested.count = tested.seed % 2 == 0 ? 10 : 30'001;
    tested.root = comm.size() - 1;
    check(self, comm, tested);
  }
}

SCENARIO(Split, ByColorAndKey, .sizes = {4}) {
  Communicator half = self.comm.split(1000 * (self.rank % 2), -self.rank).value();
  EXPECT_TRUE((members_of(half, self.rank) == std::vector{2 + self.rank % 2, self.rank % 2}));
  EXPECT_EQ(half.rank(), 1 - self.rank / 2);
  check_every_collective(self, half);
  check(self, {});
  self.meet();
}

SCENARIO(Split, TiesAndNegativeColors, .sizes = {5}, .placements = ordinary) {
  std::optional<Communicator> part =
      self.comm.split(self.rank == 1 ? -1 : 0, self.rank == 0 ? 1 : 0);
  ASSERT_EQ(part.has_value(), self.rank != 1);
  if (part) {
    EXPECT_TRUE((members_of(*part, self.rank) == std::vector{2, 3, 4, 0}));
  }
  EXPECT_EQ(self.comm.split(self.rank).value().size(), 1);
  EXPECT_FALSE(self.comm.split(-5).has_value());
}

SCENARIO(Split, NestedAndOutlivingTheParent, .sizes = {8}, .placements = host_mixed) {
  Communicator half = self.comm.split(self.rank / 4).value();
  Communicator pair = half.split(half.rank() % 2).value();
  half.close();
  self.comm.close();
  const int first = self.rank / 4 * 4 + self.rank % 2;
  EXPECT_TRUE((members_of(pair, self.rank) == std::vector{first, first + 2}));
  check_every_collective(self, pair);
}

SCENARIO(Subgroup, NonMembersTakeNoPart, .sizes = {4}, .placements = each_mix) {
  const std::vector members{3, 1, 2};
  if (self.rank == 0) return;
  Communicator group = self.comm.subgroup(members);
  EXPECT_TRUE(members_of(group, self.rank) == members);
  check_every_collective(self, group);

  TestBuffer message(self, 5000, group.rank());
  if (group.rank() == 0) group.send(message.produce(), 2);
  if (group.rank() == 2) {
    EXPECT_EQ(group.recv(message.produce(), any_source), 0);
    message.expect(TestBuffer::floats(5000, 0));
  }
  group.barrier();
}

SCENARIO(Subgroup, OverlappingAndRepeated, .sizes = {4}, .placements = ordinary) {
  std::vector<Communicator> groups;
  const std::vector<std::vector<int>> lists{{0, 1}, {2, 3}, {0, 1}, {1, 0},
                                            {2},    {1, 2}, {3, 0}, {0, 1, 2, 3}};
  for (const std::vector<int>& members : lists) {
    if (std::ranges::count(members, self.rank) == 0) continue;
    groups.push_back(self.comm.subgroup(members));
    EXPECT_TRUE(members_of(groups.back(), self.rank) == members);
  }
  for (Communicator& group : groups) check(self, group, {});
}

SCENARIO(Subgroup, BadLists, .placements = ordinary) {
  const auto make = [&](const std::vector<int>& members) {
    return [&self, members] { std::ignore = self.comm.subgroup(members); };
  };
  if (self.rank == 0) {
    expect_error<InvalidArgument>(make({}));
    expect_error<InvalidArgument>(make({1, 2}), {"rank 0"});
    expect_error<InvalidArgument>(make({0, 3}), {"3"});
    expect_error<InvalidArgument>(make({0, -1}), {"-1"});
    expect_error<InvalidArgument>(make({0, 1, 1}), {"1"});
  }
  check(self, {});
}

// No rank can tell a different list from a late peer, so some wait for the time-out.
SCENARIO(Subgroup, ListsThatDifferAreAnError, .placements = ordinary) {
  const std::vector members = self.rank == 2 ? std::vector{0, 2, 1} : std::vector{0, 1, 2};
  self.comm.set_timeout(std::chrono::milliseconds(300));
  EXPECT_THROW(self.comm.subgroup(members).barrier(), Error);
}

SCENARIO(Subgroup, AbortLeavesTheOthersWorking, .sizes = {4}, .placements = ordinary) {
  Communicator half = self.comm.split(self.rank / 2).value();
  self.meet();
  if (self.rank == 0) half.abort("enough");
  if (self.rank == 1) expect_error<PeerError>([&] { half.barrier(); }, {"enough"});
  if (self.rank >= 2) check(self, half, {});
  check(self, {});
}

}  // namespace
}  // namespace unisono::conformance
