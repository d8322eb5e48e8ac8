#include "arguments.hpp"

#include <algorithm>

#include "errors.hpp"
#include "unisono/error.hpp"

namespace unisono::python {

void refuse(std::string_view name, std::string_view expected, nb::handle value) {
  constexpr std::size_t longest_shown = 40;
  const bool plain = value.is_none() || nb::isinstance<nb::str>(value) ||
                     PyLong_Check(value.ptr()) || PyFloat_Check(value.ptr());
  std::string shown = plain ? nb::repr(value).c_str() : "";
  if (shown.empty() || shown.size() > longest_shown) shown = type_name_of(value);
  throw InvalidArgument(std::string(name) + " must be " + std::string(expected) + ", not " + shown);
}

nb::list to_list(nb::handle values, std::string_view name) {
  if (!nb::isinstance<nb::iterable>(values)) refuse(name, "a sequence", values);
  return nb::list(values);
}

std::string item_name(std::string_view name, std::size_t index) {
  return std::string(name) + "[" + std::to_string(index) + "]";
}

std::chrono::nanoseconds to_duration(nb::handle value, std::string_view name) {
  using Seconds = std::chrono::duration<double>;
  constexpr Seconds forever = std::chrono::years(10);
  const nb::object number =
      nb::hasattr(value, "total_seconds") ? value.attr("total_seconds")() : nb::borrow(value);
  double seconds = 0;
  if (!nb::try_cast(number, seconds) || !(seconds >= 0)) {
    refuse(name, "a timedelta or a number of seconds that is not negative", value);
  }
  return std::chrono::round<std::chrono::nanoseconds>(std::min(Seconds(seconds), forever));
}

}  // namespace unisono::python
