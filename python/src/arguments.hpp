#pragma once

#include <nanobind/nanobind.h>

#include <chrono>
#include <string>
#include <string_view>
#include <vector>

/// Conversions that refuse with an InvalidArgument, so that a collective can tell its peers.
namespace unisono::python {

namespace nb = nanobind;

/// Throws "`name` must be `expected`, not `value`".
[[noreturn]] void refuse(std::string_view name, std::string_view expected, nb::handle value);

template <class Integer>
Integer to_integer(nb::handle value, std::string_view name) {
  Integer result{};
  if (PyIndex_Check(value.ptr()) == 0) refuse(name, "an integer", value);
  if (!nb::try_cast(value, result)) {
    refuse(name, std::is_signed_v<Integer> ? "an integer in range" : "a size", value);
  }
  return result;
}

/// Any iterable, as a list.
nb::list to_list(nb::handle values, std::string_view name);

/// "`name`[`index`]".
std::string item_name(std::string_view name, std::size_t index);

/// None is empty.
template <class Integer>
std::vector<Integer> to_integers(nb::handle values, std::string_view name) {
  std::vector<Integer> result;
  if (values.is_none()) return result;
  for (const nb::handle value : to_list(values, name)) {
    result.push_back(to_integer<Integer>(value, item_name(name, result.size())));
  }
  return result;
}

/// Seconds or a timedelta.
std::chrono::nanoseconds to_duration(nb::handle value, std::string_view name);

inline std::chrono::milliseconds to_timeout(nb::handle value) {
  return std::chrono::ceil<std::chrono::milliseconds>(to_duration(value, "timeout"));
}

}  // namespace unisono::python
