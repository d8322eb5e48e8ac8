#pragma once

#include <c10/core/Stream.h>

#include <optional>

#include "unisono/device.hpp"

namespace unisono::pytorch {

c10::Stream current_stream(c10::Device device);

/// A stream for steps that should not queue behind the program's own kernels; none for the CPU.
std::optional<c10::Stream> side_stream(c10::Device device);

StreamView view_of(c10::Stream stream);

/// Whether the device's current stream is being captured into a CUDA graph.
bool is_capturing(c10::Device device);

}  // namespace unisono::pytorch
