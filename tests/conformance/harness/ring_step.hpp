#pragma once

#include <cstddef>
#include <cstdint>

#include "conformance/harness/test_buffer.hpp"

namespace unisono::conformance {

/// A send to the next rank and a receive from the previous one.
class RingStep {
 public:
  RingStep(Rank& self, std::size_t count, std::uint64_t seed)
      : self_(&self),
        seed_(seed),
        outgoing_(self, count, mix(seed, self.rank)),
        incoming_(self, count, ~seed) {}

  /// Loads other data into the same buffers.
  void reload(std::uint64_t seed) {
    seed_ = seed;
    outgoing_.load(message_of(self_->rank));
  }

  /// Queues the producers, too.
  void add_to(Group& group, std::int64_t tag = 0) {
    group.on(self_->comm).send(outgoing_.produce(), self_->next(), tag);
    group.on(self_->comm).recv(incoming_.produce(), self_->previous(), tag);
  }

  void consume() {
    outgoing_.consume();
    incoming_.consume();
  }

  void verify(Place place = Place::here()) {
    incoming_.expect(message_of(self_->previous()), place);
    outgoing_.expect_untouched(place);
  }

  /// All of it, in a group of its own.
  void check(Place place = Place::here()) {
    self_->doing("ring of " + std::to_string(outgoing_.view().count));
    Group group;
    add_to(group);
    group.run();
    verify(place);
  }

 private:
  [[nodiscard]] Bytes message_of(int rank) const {
    return TestBuffer::floats(outgoing_.view().count, mix(seed_, rank));
  }

  Rank* self_;
  std::uint64_t seed_;
  TestBuffer outgoing_;
  TestBuffer incoming_;
};

}  // namespace unisono::conformance
