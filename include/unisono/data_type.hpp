#pragma once

#include <bit>
#include <complex>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

#include "unisono/export.hpp"

// CUDA's own small floats, named here so that spans of them need no cast and no CUDA header.
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
struct __half;
struct __nv_bfloat16;
struct __nv_fp8_e4m3;
struct __nv_fp8_e5m2;
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace unisono {

enum class DataType : std::uint8_t {
  boolean,
  int8,
  uint8,
  int16,
  uint16,
  int32,
  uint32,
  int64,
  uint64,
  float8_e4m3,  ///< No infinities; what overflows becomes NaN.
  float8_e5m2,
  float16,
  bfloat16,
  float32,
  float64,
  complex64,
  complex128,
  opaque,  ///< Any other type: it can be moved, or reduced by a user's operator.
};

/// Storage for the floats that C++20 lacks.
struct Float8E4M3 {
  std::uint8_t bits;
};
struct Float8E5M2 {
  std::uint8_t bits;
};
struct Float16 {
  std::uint16_t bits;
};
struct BFloat16 {
  std::uint16_t bits;
};

/// Bytes in one element; 1 for `opaque`, whose real size travels in its Buffer.
constexpr std::size_t size_of(DataType type) {
  switch (type) {
    case DataType::int16:
    case DataType::uint16:
    case DataType::float16:
    case DataType::bfloat16:
      return 2;
    case DataType::int32:
    case DataType::uint32:
    case DataType::float32:
      return 4;
    case DataType::int64:
    case DataType::uint64:
    case DataType::float64:
    case DataType::complex64:
      return 8;
    case DataType::complex128:
      return 16;
    default:
      return 1;
  }
}

/// The enumerator's name, but "bool" for `boolean`.
UNISONO_API std::string_view name_of(DataType type);

namespace detail {

constexpr bool is_integer(DataType type) {
  return type >= DataType::int8 && type <= DataType::uint64;
}

template <class T, class... Candidates>
inline constexpr bool is_any_of = (std::is_same_v<T, Candidates> || ...);

template <class T>
constexpr DataType deduce_data_type() {
  if constexpr (std::is_same_v<T, bool>) {
    return DataType::boolean;
  } else if constexpr (std::is_integral_v<T> && sizeof(T) <= 8) {
    return static_cast<DataType>(static_cast<int>(DataType::int8) +
                                 2 * std::countr_zero(sizeof(T)) + (std::is_signed_v<T> ? 0 : 1));
  } else if constexpr (is_any_of<T, Float8E4M3, __nv_fp8_e4m3>) {
    return DataType::float8_e4m3;
  } else if constexpr (is_any_of<T, Float8E5M2, __nv_fp8_e5m2>) {
    return DataType::float8_e5m2;
  } else if constexpr (is_any_of<T, Float16, __half>) {
    return DataType::float16;
  } else if constexpr (is_any_of<T, BFloat16, __nv_bfloat16>) {
    return DataType::bfloat16;
  } else if constexpr (is_any_of<T, float, double>) {
    return sizeof(T) == 4 ? DataType::float32 : DataType::float64;
  } else if constexpr (is_any_of<T, std::complex<float>, std::complex<double>>) {
    return sizeof(T) == 8 ? DataType::complex64 : DataType::complex128;
  } else {
    return DataType::opaque;
  }
}

}  // namespace detail

template <class T>
inline constexpr DataType data_type_of = detail::deduce_data_type<std::remove_cv_t<T>>();

}  // namespace unisono
