#pragma once

#include <cstdint>
#include <type_traits>
#include <variant>

#include "unisono/data_type.hpp"
#include "unisono/random/distributions.hpp"

namespace unisono::random {

/// Bernoulli values as the bits of any type.
struct ZeroOrOne : Reads<std::uint64_t, Bernoulli::planes> {
  Bernoulli trial;
  std::uint64_t one;

  UNISONO_HOST_DEVICE Value operator()(Input words) const { return trial(words) ? one : 0; }
};

/// Uniform<float> in [0, 1) for float32, where scaling and clamping change nothing.
struct UnitFloats : Reads<float, 1> {
  UNISONO_HOST_DEVICE Value operator()(Input words) const {
    return Uniform<float>::fraction(words);
  }
};

/// A checked request. Its size and position come with it, as Draws.
struct Fill {
  using Distribution =
      std::variant<Bits<std::uint32_t>, Bits<std::uint64_t>, Integers, WideIntegers, ZeroOrOne,
                   UnitFloats, Uniform<float>, Uniform<double>, Normal<float>, Normal<double>>;

  void* out;
  DataType type;
  Distribution distribution;
};

template <class Stored>
inline constexpr bool is_half = detail::is_any_of<Stored, Float16, BFloat16>;

/// Calls `loop(out, distribution)` with both in their own types. A narrower output takes each float
/// rounded to nearest even, and the low bits of each integer.
template <class Loop>
void with_types(const Fill& fill, const Loop& loop) {
  const auto choose = [&]<class Distribution>(const Distribution& distribution) {
    using Value = typename Distribution::Value;
    if constexpr (detail::is_any_of<Distribution, Uniform<float>, Normal<float>>) {
      if (fill.type == DataType::float16)
        return loop(static_cast<Float16*>(fill.out), distribution);
      if (fill.type == DataType::bfloat16) {
        return loop(static_cast<BFloat16*>(fill.out), distribution);
      }
    } else if constexpr (detail::is_any_of<Distribution, Bits<>, Integers, ZeroOrOne>) {
      const std::size_t size = size_of(fill.type);
      if (size == 1) return loop(static_cast<std::uint8_t*>(fill.out), distribution);
      if (size == 2) return loop(static_cast<std::uint16_t*>(fill.out), distribution);
      if (size == 4) return loop(static_cast<std::uint32_t*>(fill.out), distribution);
    }
    loop(static_cast<Value*>(fill.out), distribution);
  };
  std::visit(choose, fill.distribution);
}

}  // namespace unisono::random
