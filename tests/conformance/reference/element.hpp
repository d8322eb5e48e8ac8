#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "unisono/data_type.hpp"

namespace unisono::conformance {

using Bytes = std::vector<std::byte>;

/// An element type as the reference sees it. A DataType converts to it.
struct Element {
  DataType type;
  std::size_t size;

  constexpr Element(DataType known) : type(known), size(size_of(known)) {}
  static constexpr Element opaque(std::size_t bytes) {
    Element element(DataType::opaque);
    element.size = bytes;
    return element;
  }

  [[nodiscard]] bool is_integer() const {
    return type >= DataType::int8 && type <= DataType::uint64;
  }
  [[nodiscard]] bool is_real() const {
    return type >= DataType::float8_e4m3 && type <= DataType::float64;
  }
  [[nodiscard]] bool is_complex() const {
    return type == DataType::complex64 || type == DataType::complex128;
  }
  /// The type of a complex number's parts; any other type itself.
  [[nodiscard]] Element scalar() const {
    if (!is_complex()) return *this;
    return type == DataType::complex64 ? DataType::float32 : DataType::float64;
  }
};

/// Every type but opaque.
std::vector<Element> named_elements();

/// A binary floating-point format, converted by arithmetic rather than by the library's bit tricks.
struct FloatFormat {
  int exponent_bits;
  int mantissa_bits;
  bool has_infinity = true;

  static FloatFormat of(DataType real_type);

  [[nodiscard]] int bias() const { return (1 << (exponent_bits - 1)) - 1; }
  [[nodiscard]] std::uint64_t sign_bit() const { return 1ULL << (exponent_bits + mantissa_bits); }
  /// The first code past the finite ones: infinity, or NaN in a format that has none.
  [[nodiscard]] std::uint64_t overflow_code() const;
  [[nodiscard]] double decode(std::uint64_t code) const;
  /// Rounds to nearest, ties to even.
  [[nodiscard]] std::uint64_t encode(double value) const;
};

/// One element of up to eight bytes, at any alignment.
std::uint64_t load_code(const std::byte* address, std::size_t size);
void store_code(std::byte* address, std::size_t size, std::uint64_t code);

}  // namespace unisono::conformance
