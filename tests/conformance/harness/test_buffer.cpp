#include "conformance/harness/test_buffer.hpp"

#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstring>

namespace unisono::conformance {
namespace {

constexpr std::size_t guard_size = 128;

/// Ranks have different guards, so that one copied from a peer's is seen too.
std::byte guard_byte(const void* buffer) {
  return static_cast<std::byte>(mix(reinterpret_cast<std::uintptr_t>(buffer), getpid()) | 1U);
}

bool same_bytes(const std::byte* left, const std::byte* right, std::size_t count) {
  return count == 0 || std::memcmp(left, right, count) == 0;
}

bool is_nan(Element scalar, const std::byte* address) {
  return scalar.is_real() &&
         std::isnan(FloatFormat::of(scalar.type).decode(load_code(address, scalar.size)));
}

}  // namespace

TestBuffer::TestBuffer(Rank& self, Memory memory, Element element, Bytes contents,
                       std::size_t misalignment)
    : gpu_(is_on_gpu(memory) ? self.gpu : nullptr),
      element_(element),
      lead_(guard_size + misalignment),
      extent_(lead_ + contents.size() + guard_size),
      live_(self.take(memory, extent_)),
      view_(live_.get() + lead_, contents.size() / element.size, element.type) {
  view_.element_size = static_cast<std::uint32_t>(element.size);
  if (gpu_ != nullptr) {
    shadow_ = self.take(Memory::gpu_plain, extent_);
    view_ = on_gpu(view_, self.stream);
  }
  load(std::move(contents));
}

TestBuffer::TestBuffer(Rank& self, std::size_t count, std::uint64_t seed)
    : TestBuffer(self, self.memory(seed), DataType::float32, floats(count, seed)) {}

Bytes TestBuffer::floats(std::size_t count, std::uint64_t seed) {
  return make_values(DataType::float32, Values::ordinary, seed, 0, count);
}

Buffer TestBuffer::view(std::size_t first, std::size_t count) const {
  Buffer part = view_;
  part.data = static_cast<std::byte*>(part.data) + first * element_.size;
  part.count = count;
  return part;
}

void TestBuffer::load(Bytes contents) {
  loaded_ = std::move(contents);
  Bytes image(gpu_ != nullptr ? extent_ : 0);
  std::byte* const target = gpu_ != nullptr ? image.data() : live_.get();
  std::fill_n(target, lead_, guard_byte(live_.get()));
  std::byte* const end = std::copy(loaded_.begin(), loaded_.end(), target + lead_);
  std::fill_n(end, guard_size, guard_byte(live_.get()));
  if (gpu_ != nullptr) gpu_->upload(shadow_.get(), image.data(), extent_, view_.stream);
}

Buffer TestBuffer::produce() {
  if (gpu_ != nullptr) gpu_->copy(live_.get(), shadow_.get(), extent_, view_.stream);
  consumed_ = false;
  return view_;
}

void TestBuffer::consume() {
  if (gpu_ != nullptr && !consumed_) gpu_->copy(shadow_.get(), live_.get(), extent_, view_.stream);
  consumed_ = true;
}

Bytes TestBuffer::read(Place place) {
  consume();
  Bytes image(gpu_ != nullptr ? extent_ : 0);
  if (gpu_ != nullptr) gpu_->download(image.data(), shadow_.get(), extent_, view_.stream);
  const std::byte* const first = (gpu_ != nullptr ? image.data() : live_.get()) + lead_;
  const std::byte* const last = first + loaded_.size();
  const auto intact = [guard = guard_byte(live_.get())](std::byte byte) { return byte == guard; };
  if (!std::all_of(first - lead_, first, intact) || !std::all_of(last, last + guard_size, intact)) {
    ADD_FAILURE_AT(place.file, place.line) << "Bytes outside the buffer have changed";
  }
  return {first, last};
}

void TestBuffer::expect(const Bytes& expected, Place place) {
  expect_same(element_, read(place), expected, false, place);
}

void expect_same(Element element, const Bytes& actual, const Bytes& expected, bool any_nan,
                 Place place) {
  ASSERT_EQ(actual.size(), expected.size());
  if (same_bytes(actual.data(), expected.data(), actual.size())) return;
  const Element scalar = element.scalar();
  for (std::size_t at = 0; at < actual.size(); at += scalar.size) {
    if (same_bytes(&actual[at], &expected[at], scalar.size)) continue;
    if (any_nan && is_nan(scalar, &actual[at]) && is_nan(scalar, &expected[at])) continue;
    const std::size_t shown = std::min(scalar.size, sizeof(std::uint64_t));
    ADD_FAILURE_AT(place.file, place.line)
        << "Element " << at / element.size << " of " << actual.size() / element.size << " is 0x"
        << std::hex << load_code(&actual[at], shown) << ", not 0x"
        << load_code(&expected[at], shown);
    return;
  }
}

}  // namespace unisono::conformance
