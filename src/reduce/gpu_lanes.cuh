#pragma once

// What arithmetic-inl.hpp needs on a GPU, where a thread has one lane.

#include <cuda_fp16.h>

#include <cstdint>
#include <cstring>

#define UNISONO_LANES_NAMESPACE gpu
#define UNISONO_LANES_INLINE __device__ __forceinline__
#define UNISONO_UNROLL _Pragma("unroll")

namespace unisono::reduce::gpu {

inline constexpr bool has_half_instructions = true;
/// A GPU's arithmetic gives NaNs with every payload bit set.
inline constexpr bool nans_gain_payload = true;

template <class T>
using Lanes = T;

/// As if `from` were truncated or extended with zeros.
template <class To, class From>
UNISONO_LANES_INLINE To bits_as(From from) {
  To to{};
  memcpy(&to, &from, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return to;
}

template <class T, class Function>
UNISONO_LANES_INLINE T map_lanes(T lane, Function function) {
  return function(lane);
}

UNISONO_LANES_INLINE void widen_halves(std::uint32_t word, float& first, float& second) {
  first = __half2float(__ushort_as_half(static_cast<std::uint16_t>(word)));
  second = __half2float(__ushort_as_half(static_cast<std::uint16_t>(word >> 16)));
}

UNISONO_LANES_INLINE std::uint32_t narrow_halves(float first, float second) {
  return bits_as<std::uint32_t>(static_cast<__half2_raw>(__floats2half2_rn(first, second)));
}

}  // namespace unisono::reduce::gpu
