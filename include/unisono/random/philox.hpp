#pragma once

#include <cstdint>

#include "unisono/generator_state.hpp"

#ifdef __CUDACC__
#define UNISONO_HOST_DEVICE __host__ __device__ __forceinline__
#else
#define UNISONO_HOST_DEVICE inline __attribute__((always_inline))
#endif

namespace unisono::random {

/// Like std::array, whose members device code cannot call without a compiler flag.
template <class T, int count>
struct Pack {
  T values[count];  // NOLINT(modernize-avoid-c-arrays)

  UNISONO_HOST_DEVICE T& operator[](int index) { return values[index]; }
  UNISONO_HOST_DEVICE const T& operator[](int index) const { return values[index]; }
};

template <int count>
using Words = Pack<std::uint32_t, count>;

UNISONO_HOST_DEVICE std::uint32_t low_word(std::uint64_t value) {
  return static_cast<std::uint32_t>(value);
}
UNISONO_HOST_DEVICE std::uint32_t high_word(std::uint64_t value) { return low_word(value >> 32U); }
UNISONO_HOST_DEVICE std::uint64_t join_words(std::uint32_t high, std::uint32_t low) {
  return (std::uint64_t{high} << 32U) | low;
}

inline constexpr int philox_rounds = 10;
inline constexpr std::uint32_t philox_multiplier_0 = 0xD2511F53;
inline constexpr std::uint32_t philox_multiplier_1 = 0xCD9E8D57;

UNISONO_HOST_DEVICE Words<2> philox_round_key(std::uint64_t key, std::uint32_t round) {
  return {{low_word(key) + round * 0x9E3779B9U, high_word(key) + round * 0xBB67AE85U}};
}

UNISONO_HOST_DEVICE Words<2> multiply_wide(std::uint32_t a, std::uint32_t b) {
#ifdef __CUDA_ARCH__
  // Left to itself, the compiler carries 64-bit values from round to round.
  Words<2> product;
  asm("{ .reg .u64 wide; mul.wide.u32 wide, %2, %3; mov.b64 {%0, %1}, wide; }"
      : "=r"(product[0]), "=r"(product[1])
      : "r"(a), "r"(b));
  return product;
#else
  const std::uint64_t product = std::uint64_t{a} * b;
  return {{low_word(product), high_word(product)}};
#endif
}

/// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011). The counter is `stream`:`block`, as in
/// cuRAND.
UNISONO_HOST_DEVICE Words<4> philox(std::uint64_t key, std::uint64_t stream, std::uint64_t block) {
  Words<4> words{{low_word(block), high_word(block), low_word(stream), high_word(stream)}};
  for (int round = 0; round < philox_rounds; ++round) {
    const Words<2> keys = philox_round_key(key, round);
    const Words<2> first = multiply_wide(words[0], philox_multiplier_0);
    const Words<2> second = multiply_wide(words[2], philox_multiplier_1);
    words = {{second[1] ^ words[1] ^ keys[0], second[0], first[1] ^ words[3] ^ keys[1], first[0]}};
  }
  return words;
}

/// One Philox block has a word for each of four neighbouring positions.
inline constexpr int block_positions = 4;

/// Positions use only an eighth of the counters, so each owns one word in each of eight planes.
/// That is why an element can take one position however many bits it needs.
UNISONO_HOST_DEVICE std::uint64_t block_in_plane(std::uint64_t block, int plane) {
  return block + plane * (max_generator_offset / block_positions);
}

}  // namespace unisono::random
