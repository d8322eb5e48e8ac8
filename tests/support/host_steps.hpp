#pragma once

#include "reduce/step_list.hpp"

namespace unisono::testing {

/// Does what the GPU kernel does, on the CPU. Every address, a scale's too, must be host memory.
void run_steps_on_host(const reduce::StepList& steps);

}  // namespace unisono::testing
