#include "bench/plan.hpp"

#include <fmt/core.h>
#include <sched.h>

#include <algorithm>
#include <optional>
#include <thread>
#include <utility>

#include "bench/measure.hpp"
#include "bench/report.hpp"

namespace unisono::bench {
namespace {

void pin_to(int core) {
  cpu_set_t cores;
  CPU_ZERO(&cores);
  CPU_SET(core, &cores);
  if (sched_setaffinity(0, sizeof cores, &cores) != 0) {
    throw InvalidArgument(fmt::format("--cores: this process may not run on core {}", core));
  }
}

std::vector<Case> distinct_cases(const Plan& plan, int ranks) {
  std::vector<Case> cases;
  for (const Case& wish : plan.cases) {
    if (wish.operation.kind == Kind::send && ranks < 2) {
      throw InvalidArgument("send needs at least 2 ranks");
    }
    const Case settled = settle(wish, ranks);
    if (std::find(cases.begin(), cases.end(), settled) == cases.end()) cases.push_back(settled);
  }
  return cases;
}

}  // namespace

void run_plan(Contender& contender, const Plan& plan) {
  if (!plan.cores.empty()) pin_to(plan.cores[contender.rank() % plan.cores.size()]);
  const std::vector<Case> cases = distinct_cases(plan, contender.size());
  const std::size_t cores =
      plan.cores.empty() ? std::thread::hardware_concurrency() : plan.cores.size();
  const bool crowded = std::cmp_greater(contender.size(), cores);
  std::optional<Report> report;
  if (contender.rank() == 0) report.emplace(contender, cases, plan.json);
  for (const Case& settled : cases) {
    const Measurement measurement = measure(contender, settled, plan.time_per_case, crowded);
    if (report) report->add(settled, measurement);
  }
}

}  // namespace unisono::bench
