#pragma once

// The instruction sets that Highway compiles for. Include this before any of its headers.

// Other targets would add compile time and no speed. NEON without AES, where Highway has it, is the
// bit after NEON.
#define HWY_DISABLED_TARGETS \
  (~(HWY_AVX3 | HWY_AVX2 | HWY_NEON | (HWY_NEON << 1) | HWY_EMU128 | HWY_SCALAR))
