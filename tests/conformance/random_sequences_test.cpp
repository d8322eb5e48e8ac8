#include <list>
#include <optional>

#include "conformance/harness/scenario.hpp"
#include "conformance/reference/fold.hpp"

namespace unisono::conformance {
namespace {

/// Draws the same numbers on every rank.
class Dice {
 public:
  explicit Dice(std::uint64_t seed) : seed_(seed) {}

  std::size_t below(std::size_t limit) { return mix(seed_, ++throws_) % limit; }

  template <class T>
  T pick(const std::vector<T>& choices) {
    return choices[below(choices.size())];
  }

  /// Every magnitude up to 2^16 is as likely.
  std::size_t count() { return below(std::size_t{1} << below(17)); }

 private:
  std::uint64_t seed_;
  std::uint64_t throws_ = 0;
};

Case random_case(Dice& dice, int size) {
  Case tested = dice.pick(every_form());
  tested.element = dice.pick(named_elements());
  tested.op = dice.pick(operators_of(tested.element));
  tested.count = dice.count() / tested.element.size;
  tested.root = static_cast<int>(dice.below(size));
  tested.misalignment = dice.below(4) == 0 ? dice.below(16) : 0;
  tested.values = dice.below(2) == 0 ? Values::ordinary : Values::special;
  tested.gpu_scale = dice.below(2) == 0;
  tested.seed = dice.below(1'000'000);
  return tested;
}

/// Issues a few calls in random ways, and checks them all at the end.
class Sequence {
 public:
  Sequence(Rank& self, std::uint64_t seed)
      : self_(&self), shared_(seed), own_(mix(seed, self.rank)) {}

  void check() {
    for (std::size_t steps = 1 + shared_.below(8); steps > 0; --steps) step();
    for (const Work& work : works_) work.wait();
    for (PreparedCall& call : calls_) call.verify();
    for (RingStep& ring : rings_) ring.verify();
  }

 private:
  const Call& next_call() {
    const Case tested = random_case(shared_, self_->size);
    self_->doing(describe(tested));
    return calls_.emplace_back(*self_, tested).produce();
  }

  void step() {
    const std::size_t choice = shared_.below(12);
    if (choice == 0) {
      self_->comm.barrier();
    } else if (choice == 1) {
      mismatch();
    } else if (choice <= 4) {
      group();
    } else {
      single();
    }
  }

  /// Ranks need not agree on the way.
  void single() {
    const Call& call = next_call();
    const std::size_t way = own_.below(5);
    if (way < 2) {
      self_->comm.submit(call);
    } else if (way < 4) {
      works_.push_back(self_->comm.async().submit(call));
    } else {
      self_->comm.blocking().submit(call);
    }
  }

  void group() {
    Group calls;
    for (std::size_t left = shared_.below(5); left > 0; --left) {
      calls.on(self_->comm).submit(next_call());
    }
    if (shared_.below(2) == 0) {
      const std::size_t count = shared_.count();
      rings_.emplace_back(*self_, count, shared_.below(1000)).add_to(calls);
    }
    if (own_.below(2) == 0) {
      calls.run();
    } else {
      works_.push_back(calls.start());
    }
  }

  void mismatch() {
    const bool odd_one = static_cast<int>(shared_.below(self_->size)) == self_->rank;
    PreparedCall call(*self_, {.count = shared_.count() + (odd_one ? 1 : 0)});
    expect_error<MismatchError>([&] { self_->comm.submit(call.produce()); });
    call.verify_untouched();
  }

  Rank* self_;
  Dice shared_;
  Dice own_;
  PreparedCalls calls_;
  std::list<RingStep> rings_;
  std::vector<Work> works_;
};

/// --gtest_random_seed=N draws other sequences.
void check_sequences(Rank& self, int count) {
  const int flag = GTEST_FLAG_GET(random_seed);
  const std::uint64_t seed =
      mix(mix(flag, self.setup.placement), self.setup.launch + 4 * self.size);
  for (int index = 0; index < count; ++index) {
    SCOPED_TRACE("sequence " + std::to_string(index) +
                 " of --gtest_random_seed=" + std::to_string(flag));
    Sequence(self, mix(seed, index)).check();
  }
}

SCENARIO(RandomSequences, DefaultPieces, .sizes = {2, 4}) {
  check_sequences(self, self.setup.gpu == real ? 6 : 25);
}

SCENARIO(RandomSequences, SmallPieces, .placements = each_mix, .piece_bytes = 8192) {
  check_sequences(self, self.setup.gpu == real ? 4 : 25);
}

}  // namespace
}  // namespace unisono::conformance
