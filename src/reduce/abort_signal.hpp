#pragma once

#include <array>
#include <atomic>
#include <cstdint>

namespace unisono::reduce {

/// Tells kernels, through mapped host memory, to do nothing. All zeros means not raised.
///
/// A GPU's reads of one host address queue up, at over 100 ns each, while those of different
/// 32-byte sectors overlap. So each multiprocessor reads a copy of its own.
struct AbortSignal {
  struct alignas(32) Copy {
    std::uint32_t raised;
  };
  std::array<Copy, 128> copies;

  void raise() {
    for (Copy& copy : copies) std::atomic_ref(copy.raised) = 1;
  }
};

}  // namespace unisono::reduce
