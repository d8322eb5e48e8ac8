#pragma once

#include <cstdint>

// An application may flush subnormals to zero, change the rounding mode or unmask traps, as code
// built with -ffast-math does for the whole process. None of that may reach a fold.

namespace unisono::reduce {

#if defined(__x86_64__)

using FloatControl = std::uint32_t;  // MXCSR
inline constexpr FloatControl ieee_float_control = 0x1F80;
inline constexpr FloatControl float_status_flags = 0x3F;

inline FloatControl read_float_control() { return __builtin_ia32_stmxcsr(); }
inline void write_float_control(FloatControl control) { __builtin_ia32_ldmxcsr(control); }

#elif defined(__aarch64__)

using FloatControl = std::uint64_t;  // FPCR
inline constexpr FloatControl ieee_float_control = 0;
inline constexpr FloatControl float_status_flags = 0;

inline FloatControl read_float_control() {
  FloatControl control = 0;
  asm volatile("mrs %0, fpcr" : "=r"(control));
  return control;
}
inline void write_float_control(FloatControl control) {
  asm volatile("msr fpcr, %0" : : "r"(control) : "memory");
}

#else
#error "unisono supports x86-64 and AArch64"
#endif

inline bool floats_follow_ieee() {
  return (read_float_control() & ~float_status_flags) == ieee_float_control;
}

}  // namespace unisono::reduce
