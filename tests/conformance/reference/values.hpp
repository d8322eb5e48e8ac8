#pragma once

#include <cstddef>
#include <cstdint>

#include "conformance/reference/element.hpp"

namespace unisono::conformance {

/// A well-mixed function of both numbers. All test data comes from it, so that any rank can work
/// out what any other holds.
constexpr std::uint64_t mix(std::uint64_t seed, std::uint64_t index) {
  std::uint64_t bits = (seed ^ (seed >> 29)) * 0xd6e8feb86659fd93 + index * 0x9e3779b97f4a7c15 + 1;
  bits = (bits ^ (bits >> 32)) * 0xd6e8feb86659fd93;
  return bits ^ (bits >> 32);
}

enum class Values : std::uint8_t {
  /// Distinct; floats are finite and near enough in size for every rounding to show.
  ordinary,
  /// Half are NaN, zeros, infinities, subnormals or limits; the rest are any bits.
  special,
};

/// Elements `first` to `first + count` of the endless sequence that `seed` names.
Bytes make_values(Element element, Values values, std::uint64_t seed, std::size_t first,
                  std::size_t count);

inline Bytes random_bytes(std::uint64_t seed, std::size_t count) {
  return make_values(DataType::uint8, Values::ordinary, seed, 0, count);
}

}  // namespace unisono::conformance
