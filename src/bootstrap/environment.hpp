#pragma once

#include <cstdlib>
#include <string>
#include <string_view>

namespace unisono::bootstrap {

inline std::string_view trimmed(std::string_view text) {
  constexpr std::string_view spaces = " \t\r\n";
  const auto first = text.find_first_not_of(spaces);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(spaces) - first + 1);
}

/// An environment variable without the spaces round it. Unset and empty are the same.
inline std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return std::string(trimmed(value != nullptr ? value : ""));
}

}  // namespace unisono::bootstrap
