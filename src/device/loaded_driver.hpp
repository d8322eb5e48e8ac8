#pragma once

#include <cudaTypedefs.h>

namespace unisono::device {

/// cuPointerGetAttributes if something in this process has loaded the CUDA driver, else null. It
/// loads and starts nothing, and nearly always takes no lock.
PFN_cuPointerGetAttributes_v7000 loaded_pointer_query() noexcept;

}  // namespace unisono::device
