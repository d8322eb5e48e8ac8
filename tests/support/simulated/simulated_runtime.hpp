#pragma once

#include <memory>

#include "device/runtime.hpp"
#include "support/simulated/machine.hpp"

namespace unisono::testing::simulated {

/// Like the real one, it never picks a device for a thread that has none: such calls fail.
std::unique_ptr<device::Runtime> simulated_runtime(Machine& machine);

}  // namespace unisono::testing::simulated

namespace unisono::testing {

/// What is behind a `simulated_gpu`, for tests that simulate kernels of their own.
simulated::Machine& machine_of(TestGpu& gpu);

}  // namespace unisono::testing
