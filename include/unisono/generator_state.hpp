#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "unisono/export.hpp"

namespace unisono {

/// How many positions a stream of random numbers has; no offset goes past it.
inline constexpr std::uint64_t max_generator_offset = std::uint64_t{1} << 63U;

/// All that a generator's future numbers depend on.
struct UNISONO_API GeneratorState {
  std::uint64_t seed = 0;
  std::uint64_t stream = 0;  ///< Which of the seed's independent sequences; not a CUDA stream.
  std::uint64_t offset = 0;  ///< The position of the next element.

  static constexpr std::size_t saved_size = 32;

  /// A versioned form that is the same on every machine.
  [[nodiscard]] std::array<std::byte, saved_size> save() const;
  /// Anything that `save` did not write is an InvalidArgument.
  static GeneratorState load(std::span<const std::byte> saved);

  friend bool operator==(const GeneratorState&, const GeneratorState&) = default;
};

}  // namespace unisono
