#include <algorithm>
#include <thread>

#include "conformance/harness/scenario.hpp"

namespace unisono::conformance {
namespace {

using enum CallKind;

/// Every form at each count, with the root moving round.
std::vector<Case> every_form_at(std::initializer_list<std::size_t> counts, int size) {
  std::vector<Case> cases;
  for (const std::size_t count : counts) {
    for (Case tested : every_form()) {
      tested.count = count;
      tested.root = static_cast<int>(mix(count, cases.size()) % size);
      cases.push_back(tested);
    }
  }
  return cases;
}

// Small enough for compute-sanitizer.
SCENARIO(Smoke, EachKernel, .sizes = {2}) {
  for (Case tested : every_collective()) {
    tested.count = 1001;
    tested.seed = static_cast<std::uint64_t>(tested.kind);
    check(self, tested);
  }
  check(self, {.kind = all_to_all, .aliasing = Aliasing::one_buffer});
  check(self, {.element = DataType::bfloat16, .op = Op::average, .misalignment = 2});
  check(self, {.element = DataType::int64, .op = Op::max, .misalignment = 1});
  check(self, {.element = DataType::float8_e4m3, .op = Op::scaled_sum, .gpu_scale = true});
  RingStep(self, 1001, 0).check();
}

SCENARIO(Collectives, EveryForm, .sizes = {1, 2, 3, 4}) {
  check_all(self, every_form_at({0, 1, 37, 9001}, self.size));
}

SCENARIO(Collectives, EveryFormOfManyRanks, .sizes = {5, 8, 17}, .placements = each_engine) {
  check_all(self, every_form_at({1, 2503}, self.size));
  check_all(self, {{.count = 0}, {.aliasing = Aliasing::one_buffer, .count = 100'003}});
}

SCENARIO(Collectives, EveryRoot, .sizes = {2, 4, 5}, .placements = each_mix) {
  std::vector<Case> cases;
  for (Case tested : every_form()) {
    if (!has_root(tested.kind)) continue;
    for (tested.root = 0; tested.root < self.size; ++tested.root) {
      tested.count = cases.size() % 3 == 0 ? 20'011 : 13;
      cases.push_back(tested);
    }
  }
  check_all(self, cases);
}

// Engines change their algorithm at powers of two.
SCENARIO(Collectives, RoundPowersOfTwo, .sizes = {2, 3}) {
  std::vector<Case> cases;
  for (std::size_t bytes = 4; bytes <= std::size_t{4} << 20; bytes *= 2) {
    for (Case tested : every_collective()) {
      const std::uint64_t draw = mix(mix(bytes, static_cast<int>(tested.kind)),
                                     self.setup.placement + 128 * self.setup.launch + self.size);
      // Large cases are dear, so each setup runs a different part of them.
      if (bytes > 128 << 10 && tested.kind != all_reduce && draw % 4 != 0) continue;
      tested.element = reduces(tested.kind) && bytes > 256 ? DataType::float32 : DataType::uint8;
      tested.aliasing = draw / 4 % 2 == 0 ? Aliasing::none : Aliasing::one_buffer;
      tested.root = static_cast<int>(draw / 8 % self.size);
      const std::size_t count = bytes / tested.element.size;
      for (tested.count = count - 1; tested.count <= count + 1; ++tested.count) {
        if (bytes <= 64 << 10 || tested.count % 3 == draw / 64 % 3) cases.push_back(tested);
      }
    }
  }
  check_all(self, cases);
}

SCENARIO(Collectives, UnalignedPointers) {
  std::vector<Case> cases = every_form_at({5, 10'007}, self.size);
  const std::vector<Element> elements = named_elements();
  for (std::size_t i = 0; i < cases.size(); ++i) {
    cases[i].element = elements[mix(1, i) % elements.size()];
    cases[i].misalignment = i % 2 == 0 ? cases[i].element.size : 1 + mix(2, i) % 15;
  }
  check_all(self, cases);
}

SCENARIO(Collectives, ManyRounds, .sizes = {2, 3}, .piece_bytes = 1024) {
  check_all(self, every_form_at({2311}, self.size));
}

SCENARIO(Collectives, PiecesOfOddSize, .sizes = {5}, .placements = each_engine, .gpus = not_real,
         .piece_bytes = 1001) {
  std::vector<Case> cases = every_form_at({701}, self.size);
  for (Case& tested : cases) tested.element = DataType::complex128;
  check_all(self, cases);
}

SCENARIO(Collectives, MoveAnyType, .placements = each_mix) {
  std::vector<Element> elements = named_elements();
  for (const std::size_t bytes : {1, 3, 12, 1000, 70'001}) {
    elements.push_back(Element::opaque(bytes));
  }
  std::vector<Case> cases;
  for (const Element element : elements) {
    for (Case tested : every_form()) {
      const bool chosen = element.type == DataType::opaque || tested.aliasing == Aliasing::none;
      if (reduces(tested.kind) || !chosen) continue;
      if (element.type != DataType::opaque && tested.layout != Layout::even) continue;
      tested.element = element;
      tested.count = 2 + 3000 / element.size;
      tested.values = Values::special;
      cases.push_back(tested);
    }
  }
  check_all(self, cases);
}

// No rank stops to check between calls, so one that reuses a slot too early is caught.
SCENARIO(Collectives, BackToBack, .sizes = {4}) {
  PreparedCalls calls;
  for (Case tested : every_form_at({3, 5003}, self.size)) {
    tested.seed = calls.size();
    calls.emplace_back(self, tested);
  }
  for (PreparedCall& call : calls) {
    self.comm.submit(call.produce());
    call.consume();
  }
  for (PreparedCall& call : calls) call.verify();
}

SCENARIO(Collectives, BarrierWaitsForAll, .sizes = {1, 2, 5, 17}, .placements = ordinary) {
  for (int round = 1; round <= 2 * self.size; ++round) {
    if (round % self.size == self.rank) std::this_thread::sleep_for(std::chrono::milliseconds(2));
    ++self.board.counter;
    self.comm.barrier();
    EXPECT_GE(self.board.counter, round * self.size);
  }
}

/// Reduces `count` bytes in place. They repeat with an odd period, so that an index that wraps at a
/// power of two gives other values.
void check_long_all_reduce(Rank& self, std::size_t count) {
  const Case period{.element = DataType::uint8, .count = (4 << 20) + 13};
  const Model model(period, self.size);
  const Bytes input = model.input_values(self.rank);
  Bytes expected(period.count);
  model.apply(self.rank, expected);

  const auto memory = self.take(self.memory(0), count);
  for (std::size_t at = 0; at < count; at += period.count) {
    self.doing("filling");
    const std::size_t length = std::min(period.count, count - at);
    if (self.gpu == nullptr) {
      std::copy_n(input.data(), length, memory.get() + at);
    } else {
      self.gpu->upload(memory.get() + at, input.data(), length, self.stream);
    }
  }
  self.meet();
  const Buffer data(memory.get(), count, DataType::uint8);
  self.comm.all_reduce(self.gpu == nullptr ? data : on_gpu(data, self.stream));

  Bytes actual(period.count);
  for (std::size_t at = 0; at < count; at += period.count) {
    self.doing("checking");
    actual.resize(std::min(period.count, count - at));
    expected.resize(actual.size());
    if (self.gpu == nullptr) {
      std::copy_n(memory.get() + at, actual.size(), actual.data());
    } else {
      self.gpu->download(actual.data(), memory.get() + at, actual.size(), self.stream);
    }
    SCOPED_TRACE("from element " + std::to_string(at));
    expect_same(period.element, actual, expected, false);
  }
}

SCENARIO(Collectives, MoreThanStagingHolds, .sizes = {2}, .placements = staged,
         .launches = processes) {
  check_long_all_reduce(self, (std::size_t{150} << 20) + 3);
}

SCENARIO(Collectives, MoreThanTwoToThe31Elements, .sizes = {2}, .placements = ordinary | mapped,
         .launches = processes, .gpus = no_gpu | real) {
  check_long_all_reduce(self, (std::size_t{1} << 31) + 4099);
}

}  // namespace
}  // namespace unisono::conformance
