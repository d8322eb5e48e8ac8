#include "conformance/harness/process_usage.hpp"

#include <malloc.h>

#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>

namespace unisono::conformance {
namespace {

std::vector<int> numbers_in(const char* folder) {
  std::vector<int> numbers;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    numbers.push_back(std::stoi(entry.path().filename()));
  }
  return numbers;
}

}  // namespace

std::vector<int> open_descriptors() { return numbers_in("/proc/self/fd"); }

ProcessUsage ProcessUsage::now() {
  const struct mallinfo2 heap = mallinfo2();
  ProcessUsage usage{.descriptors = std::ssize(open_descriptors()),
                     .threads = std::ssize(numbers_in("/proc/self/task")),
                     .heap_bytes = static_cast<std::int64_t>(heap.uordblks + heap.hblkhd)};
  std::ifstream maps("/proc/self/smaps");
  bool writable = false;
  for (std::string line; std::getline(maps, line);) {
    std::string key;
    std::string value;
    std::istringstream(line) >> key >> value;
    if (key == "Pss:" && writable) usage.resident_bytes += 1024 * std::stoll(value);
    if (key.ends_with(':')) continue;
    // The first line of a mapping: its addresses, then permissions such as rw-s.
    writable = value.starts_with("rw");
    usage.shared_mappings += value.ends_with('s') ? 1 : 0;
  }
  return usage;
}

}  // namespace unisono::conformance
