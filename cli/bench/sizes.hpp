#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace unisono::bench {

/// Reads a size in bytes (8, 1K, 4MiB, 1.5 MB; every unit is a power of 1024) or a range of them
/// (FIRST..LAST, doubling, or FIRST..LAST:FACTOR). Throws InvalidArgument.
std::vector<std::size_t> parse_sizes(std::string_view text);

/// Reads the whole number that `option` was given. Throws InvalidArgument.
std::size_t parse_number(const std::string& word, std::string_view option, std::size_t least,
                         std::size_t most);

/// The size in the largest unit that shows it exactly: "8 B", "1.5 MiB".
std::string format_size(std::size_t bytes);

}  // namespace unisono::bench
