#include "conformance/reference/values.hpp"

#include <cstring>

namespace unisono::conformance {
namespace {

constexpr std::size_t word_size = sizeof(std::uint64_t);

/// Bits to clear and to set in each word of random bits.
struct Mask {
  std::uint64_t clear = 0;
  std::uint64_t set = 0;
};

/// Keeps floats between 2 and 32 by fixing all but the two lowest bits of each exponent.
Mask ordinary_mask(Element scalar) {
  Mask mask;
  if (!scalar.is_real()) return mask;
  const FloatFormat format = FloatFormat::of(scalar.type);
  for (std::size_t shift = 0; shift < 64; shift += 8 * scalar.size) {
    mask.clear |= (format.sign_bit() - (4ULL << format.mantissa_bits)) << shift;
    mask.set |= (format.sign_bit() / 2) << shift;
  }
  return mask;
}

std::vector<std::uint64_t> special_codes(Element scalar) {
  const std::uint64_t top = 1ULL << (8 * scalar.size - 1);
  if (!scalar.is_real()) return {0, 1, 2, top - 1, top, top + 1, ~0ULL};
  const FloatFormat format = FloatFormat::of(scalar.type);
  const std::uint64_t least_normal = 1ULL << format.mantissa_bits;
  const std::uint64_t one = format.encode(1);
  const std::uint64_t half_step = format.encode(0.5 / static_cast<double>(least_normal));
  const std::uint64_t overflow = format.overflow_code();
  std::vector<std::uint64_t> codes;
  for (const std::uint64_t code :
       std::initializer_list<std::uint64_t>{0, 0, 1, least_normal - 1, least_normal, half_step, one,
                                            one + 1, overflow - 1, overflow, top - 1}) {
    codes.insert(codes.end(), {code, code | top});
  }
  return codes;
}

Bytes masked_bytes(Mask mask, std::uint64_t seed, std::size_t first, std::size_t count) {
  const std::size_t skipped = first % word_size;
  const std::size_t words = (skipped + count + word_size - 1) / word_size;
  Bytes bytes(words * word_size);
  std::byte* const data = bytes.data();
  for (std::size_t i = 0; i < words; ++i) {
    const std::uint64_t word = (mix(seed, first / word_size + i) & ~mask.clear) | mask.set;
    std::memcpy(data + i * word_size, &word, word_size);
  }
  bytes.erase(bytes.begin(), bytes.begin() + static_cast<std::ptrdiff_t>(skipped));
  bytes.resize(count);
  return bytes;
}

}  // namespace

Bytes make_values(Element element, Values values, std::uint64_t seed, std::size_t first,
                  std::size_t count) {
  const Element scalar = element.scalar();
  Bytes bytes = masked_bytes(values == Values::ordinary ? ordinary_mask(scalar) : Mask{}, seed,
                             first * element.size, count * element.size);
  if (element.type == DataType::boolean) {
    for (std::byte& flag : bytes) {
      const bool set = flag >= std::byte{128};
      flag = values == Values::special && set ? flag >> (std::to_integer<int>(flag) % 8)
                                              : static_cast<std::byte>(set);
    }
  } else if (values == Values::special && element.type != DataType::opaque) {
    const std::vector<std::uint64_t> codes = special_codes(scalar);
    for (std::size_t at = 0; at < bytes.size(); at += scalar.size) {
      const std::size_t choice = mix(~seed, first * element.size + at) % (2 * codes.size());
      if (choice < codes.size()) store_code(&bytes[at], scalar.size, codes[choice]);
    }
  }
  return bytes;
}

}  // namespace unisono::conformance
