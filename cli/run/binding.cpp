#include "run/binding.hpp"

#include <fmt/core.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <map>

#include "bootstrap/system_error.hpp"

namespace unisono::cli {
namespace {

constexpr int max_cpus = 8192;  // The most that Linux can be built for.
using CpuMask = std::array<cpu_set_t, max_cpus / CPU_SETSIZE>;

/// The first number in one of the CPU's topology files.
int topology(int cpu, std::string_view file, int if_unknown) {
  int number = 0;
  std::ifstream text(fmt::format("/sys/devices/system/cpu/cpu{}/topology/{}", cpu, file));
  return text >> number ? number : if_unknown;
}

}  // namespace

std::vector<Cpus> allowed_cores() {
  CpuMask mask{};
  if (::sched_getaffinity(0, sizeof mask, mask.data()) != 0) {
    bootstrap::throw_system_error("list the cores");
  }
  std::map<std::pair<int, int>, Cpus> by_place;
  for (int cpu = 0; cpu < max_cpus; ++cpu) {
    if (!CPU_ISSET_S(cpu, sizeof mask, mask.data())) continue;
    const int socket = topology(cpu, "physical_package_id", 0);
    by_place[{socket, topology(cpu, "thread_siblings_list", cpu)}].push_back(cpu);
  }
  std::vector<Cpus> cores;
  cores.reserve(by_place.size());
  for (const auto& [place, cpus] : by_place) cores.push_back(cpus);
  return cores;
}

Cpus share_of(const std::vector<Cpus>& cores, int rank, int size) {
  std::vector<Cpus> units;
  for (const auto& core : cores) {
    if (size <= std::ssize(cores)) {
      units.push_back(core);
    } else {
      for (const int cpu : core) units.push_back({cpu});
    }
  }
  const auto first = std::ssize(units) * rank / size;
  const auto end = std::max(first + 1, std::ssize(units) * (rank + 1) / size);
  Cpus share;
  for (auto unit = first; unit < end; ++unit) {
    share.insert(share.end(), units[unit].begin(), units[unit].end());
  }
  return share;
}

void bind_to(const Cpus& cpus) {
  CpuMask mask{};
  for (const int cpu : cpus) CPU_SET_S(cpu, sizeof mask, mask.data());
  if (::sched_setaffinity(0, sizeof mask, mask.data()) != 0) {
    bootstrap::throw_system_error("bind a rank to its cores");
  }
}

}  // namespace unisono::cli
