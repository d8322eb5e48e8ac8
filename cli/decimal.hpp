#pragma once

#include <string>

namespace unisono::cli {

/// A transform that drops leading zeros, with which CLI11 would read 010 as eight and refuse 08.
inline std::string without_leading_zeros(std::string number) {
  while (number.size() > 1 && number.front() == '0') number.erase(0, 1);
  return number;
}

}  // namespace unisono::cli
