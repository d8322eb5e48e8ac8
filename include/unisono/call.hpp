#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "unisono/buffer.hpp"
#include "unisono/export.hpp"
#include "unisono/reduction.hpp"

namespace unisono {

enum class CallKind : std::uint8_t {
  barrier,
  all_reduce,
  reduce,
  broadcast,
  all_gather,
  reduce_scatter,
  gather,
  scatter,
  all_to_all,
  inclusive_scan,
  exclusive_scan,
  send,
  recv,
};

UNISONO_API std::string_view name_of(CallKind kind);

/// As the source of a receive: whichever rank sends first.
inline constexpr int any_source = -1;

/// One call as a value. The named functions of `Calls` build it; bindings may fill it themselves.
/// What its spans point to is copied when it is submitted.
struct Call {
  CallKind kind = CallKind::barrier;
  /// The collective's uneven form, in which blocks have the sizes given below.
  bool uneven = false;
  /// Only `output` is given. For all_gather and gather the input is this rank's block of it; for
  /// reduce_scatter and scatter it is the input, and the result lands in this rank's block. Away
  /// from the root of a gather or scatter it is just this rank's block.
  bool in_place = false;
  int peer = 0;  ///< The root, destination or source.
  std::int64_t tag = 0;
  ConstBuffer input{};
  Buffer output{};
  Reduction reduction{};
  Blocks input_blocks{};
  Blocks output_blocks{};
  /// For all_reduce alone: this rank's several buffers, in place of `input` and `output`.
  std::span<const Buffer> parts{};
};

}  // namespace unisono
