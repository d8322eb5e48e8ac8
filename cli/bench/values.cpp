// Inputs are the numbers 1 to 7, which every type holds exactly. Floats are scaled to the bottom of
// their normal range, so that sums in place have the whole range to grow into.

#include "bench/values.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <optional>

namespace unisono::bench {
namespace {

struct FloatFormat {
  int exponent_bits;
  int fraction_bits;

  [[nodiscard]] int bias() const { return (1 << (exponent_bits - 1)) - 1; }
};

/// The format of the type's numbers; a complex element has two of them.
std::optional<FloatFormat> float_format(DataType type) {
  switch (type) {
    case DataType::float8_e4m3:
      return FloatFormat{4, 3};
    case DataType::float8_e5m2:
      return FloatFormat{5, 2};
    case DataType::float16:
      return FloatFormat{5, 10};
    case DataType::bfloat16:
      return FloatFormat{8, 7};
    case DataType::float32:
    case DataType::complex64:
      return FloatFormat{8, 23};
    case DataType::float64:
    case DataType::complex128:
      return FloatFormat{11, 52};
    default:
      return std::nullopt;
  }
}

std::int64_t input_value(const Case& settled, std::size_t contributor, std::size_t position) {
  std::uint64_t hash = (contributor * 2 * period + position + 1) * 0x9e3779b97f4a7c15;
  hash = (hash ^ (hash >> 29)) * 0xbf58476d1ce4e5b9 >> 32;
  const auto coin = static_cast<std::int64_t>(hash % 2);
  if (settled.type == DataType::boolean) return coin;
  // Only these stay in range however often they are multiplied.
  if (settled.op == Op::product) return 1 - 2 * coin;
  return static_cast<std::int64_t>(1 + hash % 7);
}

std::int64_t combine(Op op, std::int64_t left, std::int64_t right) {
  switch (op) {
    case Op::product:
      return left * right;
    case Op::min:
      return std::min(left, right);
    case Op::max:
      return std::max(left, right);
    case Op::bit_and:
      return left & right;
    case Op::bit_or:
      return left | right;
    case Op::bit_xor:
      return left ^ right;
    default:
      return left + right;
  }
}

/// The bits of `value` (at least 1 in size) times 2^exponent, rounded to nearest even.
std::uint64_t float_bits(FloatFormat format, double value, int exponent) {
  if (format.fraction_bits <= 23) value = static_cast<float>(value);  // The accumulator's rounding.
  const int magnitude = std::ilogb(value);
  const auto significand = static_cast<std::uint64_t>(
      std::nearbyint(std::ldexp(std::abs(value), format.fraction_bits - magnitude)));
  // The significand's leading one adds to the exponent field, and so does a carry from rounding.
  const std::uint64_t field = magnitude + exponent + format.bias() - 1;
  const std::uint64_t sign = value < 0 ? 1 : 0;
  return (sign << (format.exponent_bits + format.fraction_bits)) + (field << format.fraction_bits) +
         significand;
}

std::uint64_t bits_of(const Case& settled, std::int64_t total, std::int64_t divisor) {
  if (const auto format = float_format(settled.type)) {
    return float_bits(*format, static_cast<double>(total) / static_cast<double>(divisor),
                      settled.op == Op::product ? 0 : 1 - format->bias());
  }
  if (settled.type == DataType::boolean) return total != 0 ? 1 : 0;
  // A sum wraps before it is averaged. No wider type gets that far.
  if (settled.type == DataType::int8) total = (total + 128) % 256 - 128;
  if (settled.type == DataType::uint8) total %= 256;
  return total / divisor;
}

/// Lays out `bits_at(position)` for each number of one period.
template <class BitsAt>
std::vector<std::byte> encode_period(DataType type, std::size_t start, BitsAt bits_at) {
  static_assert(std::endian::native == std::endian::little);
  const std::size_t numbers = type == DataType::complex64 || type == DataType::complex128 ? 2 : 1;
  const std::size_t width = size_of(type) / numbers;
  std::vector<std::byte> bytes(period * size_of(type));
  for (std::size_t i = 0; i < period * numbers; ++i) {
    const std::uint64_t bits = bits_at((start * numbers + i) % (period * numbers));
    std::memcpy(&bytes[i * width], &bits, width);
  }
  return bytes;
}

}  // namespace

std::vector<std::byte> input_period(const Case& settled, std::size_t contributor,
                                    std::size_t start) {
  return encode_period(settled.type, start, [&](std::size_t position) {
    return bits_of(settled, input_value(settled, contributor, position), 1);
  });
}

std::vector<std::byte> result_period(const Case& settled, std::size_t first, std::size_t last,
                                     std::size_t start) {
  const auto divisor = static_cast<std::int64_t>(settled.op == Op::average ? last - first + 1 : 1);
  return encode_period(settled.type, start, [&](std::size_t position) {
    const auto term = [&](std::size_t contributor) {
      const int rank = static_cast<int>(contributor / settled.parts);
      return input_value(settled, contributor, position) *
             (settled.op == Op::scaled_sum ? scale_of(rank) : 1);
    };
    std::int64_t total = term(first);
    for (std::size_t next = first + 1; next <= last; ++next) {
      total = combine(settled.op, total, term(next));
    }
    return bits_of(settled, total, divisor);
  });
}

std::size_t steps_until_overflow(const Case& settled, int ranks) {
  const auto format = float_format(settled.type);
  const bool adds =
      settled.op == Op::sum || settled.op == Op::scaled_sum || settled.op == Op::custom;
  const std::size_t growth = ranks * settled.parts * (settled.op == Op::scaled_sum ? 2 : 1);
  if (!format || !adds || !settled.operation.reduces() || !settled.in_place() || growth == 1) {
    return std::numeric_limits<std::size_t>::max();
  }
  // Inputs are below 2^(4 - bias), and 2^bias is finite.
  const std::size_t spare_doublings = 2 * format->bias() - 4;
  return std::max<std::size_t>(1, spare_doublings / std::bit_width(growth - 1));
}

}  // namespace unisono::bench
