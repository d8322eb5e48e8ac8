#pragma once

#include "reduce/abort_signal.hpp"
#include "reduce/step_list.hpp"
#include "unisono/device.hpp"

namespace unisono::reduce {

/// Loads the kernels on the current device, so that no launch has to. Returns a cudaError_t.
int load_step_kernels();

/// Queues the steps on the current device: one kernel, unless they overflow its parameters. A
/// kernel does nothing if `abort`, which may be null, is raised when it starts. Returns a
/// cudaError_t.
int launch_steps(const StepList& steps, const AbortSignal* abort, StreamView stream);

}  // namespace unisono::reduce
