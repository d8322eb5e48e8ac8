#pragma once

#include <gtest/gtest.h>

#include "conformance/harness/expect_error.hpp"
#include "conformance/harness/prepared_call.hpp"
#include "conformance/harness/rank.hpp"
#include "conformance/harness/ring_step.hpp"

namespace unisono::conformance {

/// Makes a test of `body` for each setup and size of the plan.
bool register_scenario(const char* name, void (*body)(Rank&), const Plan& plan, const char* file,
                       int line);

}  // namespace unisono::conformance

/// Defines what every rank does, as `self`. The arguments after the name are fields of Plan. The
/// tests are called like SimulatedGpu_Processes_Staged.Collectives_EveryRoot_3.
#define SCENARIO(area, name, ...)                                                                  \
  void run_##area##name(Rank& self);                                                               \
  const bool registered_##area##name =                                                             \
      register_scenario(#area "_" #name, run_##area##name, Plan{__VA_ARGS__}, __FILE__, __LINE__); \
  void run_##area##name([[maybe_unused]] Rank& self)
