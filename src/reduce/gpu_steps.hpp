#pragma once

#include <cstdint>

#include "reduce/step_list.hpp"
#include "unisono/device.hpp"

namespace unisono::reduce {

/// Loads the kernels on the current device, so that no launch has to. Returns a cudaError_t.
int load_step_kernels();

/// Queues the steps on the current device: one kernel, unless they overflow its parameters. A
/// kernel does nothing if the word at `abort`, which may be null or in mapped host memory, is not
/// zero when it starts. Returns a cudaError_t.
int launch_steps(const StepList& steps, const std::uint32_t* abort, StreamView stream);

/// The same with about `max_blocks` blocks a kernel, where launch_steps chooses for the device.
int launch_steps_on_grid(const StepList& steps, const std::uint32_t* abort, StreamView stream,
                         std::uint32_t max_blocks);

}  // namespace unisono::reduce
