#include <functional>

#include "conformance/harness/scenario.hpp"

namespace unisono::conformance {
namespace {

using enum CallKind;

/// One rank calls `odd` and the others `usual`; every rank's error must show both.
struct Disagreement {
  Case usual;
  Case odd;
  Phrases phrases;
};

std::vector<Disagreement> disagreements() {
  return {
      {{.kind = all_reduce}, {.kind = all_gather}, {"all_reduce", "all_gather"}},
      {{.kind = inclusive_scan}, {.kind = exclusive_scan}, {"inclusive_scan", "exclusive_scan"}},
      {{.count = 123}, {.count = 124}, {"123", "124"}},
      {{.count = 0}, {.count = 77}, {"77"}},
      {{.count = 300'001}, {.count = 7}, {"300001"}},
      {{.element = DataType::float32}, {.element = DataType::int32}, {"float32", "int32"}},
      {{.element = DataType::float16}, {.element = DataType::bfloat16}, {"=float16", "bfloat16"}},
      {{.op = Op::sum}, {.op = Op::max}, {"sum", "max"}},
      {{.op = Op::average}, {.op = Op::scaled_sum}, {"average", "scaled_sum"}},
      {{.kind = reduce, .root = 0}, {.kind = reduce, .root = 1}, {"root=0", "root=1"}},
      {{.kind = broadcast, .root = 0}, {.kind = broadcast, .root = 1}, {"root=0", "root=1"}},
      {{.kind = broadcast, .count = 55}, {.kind = broadcast, .count = 66}, {"55", "66"}},
      {{.kind = broadcast, .element = Element::opaque(12)},
       {.kind = broadcast, .element = Element::opaque(16)},
       {"broadcast"}},
      {{.kind = gather, .count = 55}, {.kind = gather, .count = 66}, {"gather"}},
      {{.kind = scatter, .count = 55}, {.kind = scatter, .count = 66}, {"scatter"}},
      {{.kind = all_to_all, .count = 55}, {.kind = all_to_all, .count = 66}, {"all_to_all"}},
      {{.kind = all_gather}, {.kind = all_gather, .layout = Layout::packed}, {"all_gather"}},
  };
}

void expect_mismatch(Rank& self, const Case& tested, const Phrases& phrases) {
  self.doing(describe(tested));
  SCOPED_TRACE(describe(tested));
  PreparedCall call(self, tested);
  expect_error<MismatchError>([&] { self.comm.submit(call.produce()); }, phrases);
  call.verify_untouched();
}

SCENARIO(Mismatch, EachKind, .placements = each_mix) {
  for (Disagreement& calls : disagreements()) {
    for (int odd_rank = 0; odd_rank < self.size; ++odd_rank) {
      Phrases phrases = calls.phrases;
      phrases.push_back(rank_phrase(odd_rank));
      expect_mismatch(self, self.rank == odd_rank ? calls.odd : calls.usual, phrases);
    }
    check(self, calls.usual);
  }
}

SCENARIO(Mismatch, BarrierAgainstCollective, .sizes = {2, 17}, .placements = each_engine) {
  const Phrases phrases{"barrier", "all_reduce", rank_phrase(self.size - 1)};
  if (self.rank == self.size - 1) {
    expect_error<MismatchError>([&] { self.comm.barrier(); }, phrases);
  } else {
    expect_mismatch(self, {}, phrases);
  }
  check(self, {});
}

// Ranks 1 and 2 disagree on one block, and rank 0 must hear of it too.
SCENARIO(Mismatch, UnevenCounts, .placements = each_mix) {
  const std::vector<std::size_t> usual{4, 4, 4};
  const std::vector<std::size_t> odd{4, 4, 3};
  const Blocks blocks = self.rank == 1 ? odd : usual;
  TestBuffer input(self, 12, 0);
  TestBuffer output(self, 12, 4);
  input.produce();
  output.produce();
  const Buffer all_in = input.view(0, self.rank == 1 ? 11 : 12);
  const Buffer all_out = output.view(0, all_in.count);
  Communicator& comm = self.comm;
  const std::vector<std::function<void()>> calls{
      [&] { comm.all_gather(input.view(0, 4), all_out, blocks); },
      [&] { comm.reduce_scatter(all_in, blocks, output.view(0, 4)); },
      [&] { comm.gather(input.view(0, 4), all_out, blocks, 1); },
      [&] { comm.scatter(all_in, blocks, output.view(0, 4), 1); },
      [&] { comm.all_to_all(input.view(), usual, all_out, blocks); },
      [&] { comm.all_to_all(all_in, blocks, output.view(), usual); },
  };
  for (std::size_t index = 0; index < calls.size(); ++index) {
    SCOPED_TRACE("call " + std::to_string(index));
    expect_error<MismatchError>(calls[index], {"rank 1"});
  }
  input.expect_untouched();
  output.expect_untouched();
  check(self, {.kind = all_to_all, .layout = Layout::spread});
}

SCENARIO(Mismatch, AsyncCallFailsAlone, .placements = each_engine) {
  PreparedCall before(self, {.seed = 1});
  PreparedCall bad(self, {.op = self.rank == 2 ? Op::min : Op::sum, .seed = 2});
  PreparedCall after(self, {.seed = 3});
  const Work first = self.comm.async().submit(before.produce());
  const Work second = self.comm.async().submit(bad.produce());
  const Work third = self.comm.async().submit(after.produce());
  third.wait();
  first.wait();
  expect_error<MismatchError>([&] { second.wait(); }, {"rank 2", "min", "sum"});
  expect_error(typeid(MismatchError), second.error());
  EXPECT_TRUE(second.done());
  before.verify();
  bad.verify_untouched();
  after.verify();
}

void expect_group_mismatch(Rank& self, const std::vector<Case>& cases, const Phrases& phrases) {
  PreparedCalls calls;
  Group group;
  for (const Case& tested : cases) {
    group.on(self.comm).submit(calls.emplace_back(self, tested).produce());
  }
  expect_error<MismatchError>([&] { group.run(); }, phrases);
  for (PreparedCall& call : calls) call.verify_untouched();
  check(self, {});
}

SCENARIO(Mismatch, InsideGroup, .placements = each_engine) {
  std::vector<Case> cases(50);
  if (self.rank == 1) cases[41].count = 321;
  expect_group_mismatch(self, cases, {"rank 1", "321"});
  expect_group_mismatch(self, std::vector<Case>(self.rank == 2 ? 2 : 3), {"rank 2"});
  expect_group_mismatch(self, std::vector<Case>(self.rank == 2 ? 1 : 2), {"rank 2"});
}

SCENARIO(Mismatch, GpuScaleNeedsAllBuffersOnOneGpu, .sizes = {2}, .placements = host_and_gpu) {
  TestBuffer data(self, 10, 0);
  TestBuffer scale(self, 1, 0);
  const Buffer factor = scale.produce();
  const Reduction op =
      factor.gpu ? Reduction::scaled_sum_from_gpu(factor.data) : Reduction::scaled_sum(2);
  expect_error<MismatchError>([&] { self.comm.all_reduce(data.produce(), op); }, {"one GPU"});
  data.expect_untouched();
  check(self, {});
}

SCENARIO(Mismatch, NumberOfParts, .placements = each_engine) {
  TestBuffer first(self, 10, 0);
  TestBuffer second(self, 10, 1);
  std::vector<Buffer> parts{first.produce(), second.produce()};
  if (self.rank == 1) parts.pop_back();
  expect_error<MismatchError>([&] { self.comm.all_reduce_parts(parts); }, {"rank 1"});
  first.expect_untouched();
  second.expect_untouched();
  check(self, {});
}

}  // namespace
}  // namespace unisono::conformance
