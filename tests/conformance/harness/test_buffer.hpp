#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>

#include "conformance/harness/expect_error.hpp"
#include "conformance/harness/rank.hpp"
#include "conformance/reference/values.hpp"

namespace unisono::conformance {

/// Elements between guard bytes, in any kind of memory.
///
/// On a GPU the host touches only a shadow copy. A kernel on the buffer's stream brings the data in
/// and another takes it out, so a call that is not ordered between the two gives wrong bytes.
class TestBuffer {
 public:
  /// Its stream is the rank's present one.
  TestBuffer(Rank& self, Memory memory, Element element, Bytes contents,
             std::size_t misalignment = 0);
  /// `count` floats that `seed` names, in the rank's memory for that turn.
  TestBuffer(Rank& self, std::size_t count, std::uint64_t seed);

  /// What `TestBuffer(self, count, seed)` holds.
  static Bytes floats(std::size_t count, std::uint64_t seed);

  [[nodiscard]] Buffer view() const { return view_; }
  [[nodiscard]] Buffer view(std::size_t first, std::size_t count) const;
  /// What the buffer was last loaded with.
  [[nodiscard]] const Bytes& loaded() const { return loaded_; }

  /// New contents of the same size, for the next `produce`.
  void load(Bytes contents);
  /// Queues the kernel that brings the contents in.
  Buffer produce();
  /// Queues the kernel that takes them out. `read` does it if it has not been done.
  void consume();
  /// Waits for the stream, checks the guards and returns the contents.
  Bytes read(Place place = Place::here());

  void expect(const Bytes& expected, Place place = Place::here());
  void expect_untouched(Place place = Place::here()) { expect(loaded_, place); }

 private:
  TestGpu* gpu_;  ///< Null for host memory.
  Element element_;
  std::size_t lead_;  ///< The length of the first guard.
  std::size_t extent_;
  std::shared_ptr<std::byte> live_;
  std::shared_ptr<std::byte> shadow_;
  Buffer view_;
  Bytes loaded_;
  bool consumed_ = false;
};

/// Fails at the first element that differs. With `any_nan`, all NaNs are alike.
void expect_same(Element element, const Bytes& actual, const Bytes& expected, bool any_nan,
                 Place place = Place::here());

}  // namespace unisono::conformance
