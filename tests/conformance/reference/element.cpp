#include "conformance/reference/element.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

namespace unisono::conformance {

std::vector<Element> named_elements() {
  std::vector<Element> elements;
  elements.reserve(static_cast<std::size_t>(DataType::opaque));
  for (int type = 0; type < static_cast<int>(DataType::opaque); ++type) {
    elements.emplace_back(static_cast<DataType>(type));
  }
  return elements;
}

FloatFormat FloatFormat::of(DataType real_type) {
  switch (real_type) {
    case DataType::float8_e4m3:
      return {4, 3, false};
    case DataType::float8_e5m2:
      return {5, 2};
    case DataType::float16:
      return {5, 10};
    case DataType::bfloat16:
      return {8, 7};
    case DataType::float32:
      return {8, 23};
    default:
      return {11, 52};
  }
}

std::uint64_t FloatFormat::overflow_code() const {
  return has_infinity ? sign_bit() - (1ULL << mantissa_bits) : sign_bit() - 1;
}

double FloatFormat::decode(std::uint64_t code) const {
  const std::uint64_t magnitude = code & (sign_bit() - 1);
  const double sign = (code & sign_bit()) != 0 ? -1 : 1;
  if (has_infinity && magnitude == overflow_code()) {
    return sign * std::numeric_limits<double>::infinity();
  }
  if (magnitude >= overflow_code()) return std::numeric_limits<double>::quiet_NaN();
  const std::uint64_t unit = 1ULL << mantissa_bits;
  const int exponent = static_cast<int>(magnitude / unit);
  const std::uint64_t significand = magnitude % unit + (exponent > 0 ? unit : 0);
  return sign * std::ldexp(static_cast<double>(significand),
                           std::max(exponent, 1) - bias() - mantissa_bits);
}

std::uint64_t FloatFormat::encode(double value) const {
  if (std::isnan(value)) return sign_bit() - 1;
  const std::uint64_t sign = std::signbit(value) ? sign_bit() : 0;
  if (std::isinf(value)) return sign | overflow_code();
  const int lowest = 1 - bias();
  const int exponent = std::max(std::ilogb(value), lowest);
  const double steps = std::nearbyint(std::ldexp(std::fabs(value), mantissa_bits - exponent));
  // The leading bit of `steps` carries into the exponent field, as does a round-up.
  const std::uint64_t code = (static_cast<std::uint64_t>(exponent - lowest) << mantissa_bits) +
                             static_cast<std::uint64_t>(steps);
  return sign | std::min(code, overflow_code());
}

std::uint64_t load_code(const std::byte* address, std::size_t size) {
  std::uint64_t code = 0;
  std::memcpy(&code, address, size);
  return code;
}

void store_code(std::byte* address, std::size_t size, std::uint64_t code) {
  std::memcpy(address, &code, size);
}

}  // namespace unisono::conformance
