#pragma once

#include <chrono>
#include <cstddef>
#include <functional>

#include "unisono/export.hpp"

namespace unisono {

/// The most ranks in one communicator.
inline constexpr int max_ranks = 256;

/// The most unfinished calls on one rank of a communicator.
inline constexpr std::size_t max_calls_in_flight = 65536;

/// The most buffers that one rank brings to `all_reduce_parts`.
inline constexpr std::size_t max_parts = 16;

/// The largest element that a user's operator can reduce, in bytes.
inline constexpr std::size_t max_custom_element_size = 1024;

struct UNISONO_API Settings {
  /// How long a call, or joining, waits for a peer that makes no progress. UNISONO_TIMEOUT.
  std::chrono::milliseconds timeout = std::chrono::minutes(10);

  /// Caps the piece of a buffer that is staged at once, in bytes; 0 leaves it to the library.
  /// Tests shrink it to reach many rounds with little data. Rank 0's value counts.
  std::size_t piece_bytes = 0;

  /// Called about 50 times a second on a thread that waits, with no lock held. If it throws, the
  /// wait ends with that exception; a synchronous call also aborts the communicator.
  std::function<void()> check_interrupt{};

  /// The defaults, changed by the UNISONO_* variables. A wrong value is an InvalidArgument.
  static Settings from_env();
};

}  // namespace unisono
