#pragma once

#include <algorithm>
#include <cmath>
#include <limits>

#include "unisono/data_type.hpp"

// fp8, fp16 and bf16 from their definitions, sharing nothing with the library's conversions.

namespace unisono::testing {

constexpr bool is_small_float(DataType type) {
  return type >= DataType::float8_e4m3 && type <= DataType::bfloat16;
}

struct SmallFloatLayout {
  int mantissa_bits;
  int least_exponent;  ///< Of a normal number.
  unsigned sign;
  unsigned overflow;  ///< The code after the greatest finite one.
};

constexpr SmallFloatLayout layout_of(DataType type) {
  if (type == DataType::float8_e4m3) return {3, -6, 0x80, 0x7F};
  if (type == DataType::float8_e5m2) return {2, -14, 0x80, 0x7C};
  if (type == DataType::float16) return {10, -14, 0x8000, 0x7C00};
  return {7, -126, 0x8000, 0x7F80};
}

inline double decode_small_float(DataType type, unsigned code) {
  const auto [mantissa_bits, least_exponent, sign, overflow] = layout_of(type);
  const unsigned magnitude = code & (sign - 1);
  if (magnitude > overflow || magnitude == sign - 1) {
    return std::numeric_limits<double>::quiet_NaN();
  }
  const int binade = std::max(static_cast<int>(magnitude >> mantissa_bits) - 1, 0);
  const double value = magnitude == overflow ? std::numeric_limits<double>::infinity()
                                             : std::ldexp(magnitude - (binade << mantissa_bits),
                                                          least_exponent + binade - mantissa_bits);
  return (code & sign) != 0 ? -value : value;
}

/// Rounds to nearest even.
inline unsigned encode_small_float(DataType type, double value) {
  const auto [mantissa_bits, least_exponent, sign, overflow] = layout_of(type);
  if (std::isnan(value)) return sign - 1;
  const unsigned sign_bit = std::signbit(value) ? sign : 0;
  if (std::isinf(value)) return sign_bit | overflow;
  const int exponent = std::max(std::ilogb(value), least_exponent);
  const auto steps =
      static_cast<unsigned>(std::nearbyint(std::ldexp(std::abs(value), mantissa_bits - exponent)));
  return sign_bit | std::min(((exponent - least_exponent) << mantissa_bits) + steps, overflow);
}

}  // namespace unisono::testing
