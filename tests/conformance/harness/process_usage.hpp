#pragma once

#include <cstdint>
#include <vector>

namespace unisono::conformance {

/// What this process holds, as Linux and the allocator tell it.
struct ProcessUsage {
  std::int64_t descriptors = 0;
  std::int64_t threads = 0;
  std::int64_t shared_mappings = 0;
  std::int64_t heap_bytes = 0;
  /// Anonymous and shared memory in RAM. A page that several processes map is split among them.
  std::int64_t resident_bytes = 0;

  static ProcessUsage now();
};

std::vector<int> open_descriptors();

}  // namespace unisono::conformance
