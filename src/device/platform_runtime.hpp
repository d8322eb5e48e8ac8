#pragma once

#include "device/runtime.hpp"

namespace unisono::device {

/// The runtime of this build, from cuda_runtime.cpp or no_cuda_runtime.cpp. It is never destroyed,
/// as destructors of other static objects still use it.
Runtime& platform_runtime();

}  // namespace unisono::device
