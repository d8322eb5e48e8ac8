#include "reduce/host_fold.hpp"

#include <cstring>

#include "reduce/host_loops.hpp"

namespace unisono::reduce {
namespace {

const HostLoops& loops() {
  static const HostLoops& chosen = choose_host_loops();
  return chosen;
}

}  // namespace

FoldFunction host_fold(DataType type, Op op) {
  return type <= DataType::opaque && op <= Op::custom ? loops().fold(type, op) : nullptr;
}

void host_copy(std::byte* destination, const std::byte* source, std::size_t bytes,
               CacheHints hints) {
  if (hints.own_sources || hints.stream_destinations) {
    // A fold of one source is a copy.
    loops().fold(DataType::uint8, Op::bit_or)({.sources = {&source, 1},
                                               .destinations = {&destination, 1},
                                               .bytes = bytes,
                                               .hints = hints});
  } else if (bytes != 0) {
    std::memcpy(destination, source, bytes);
  }
}

void host_relay(std::byte* output, std::byte* slot, const std::byte* input, std::size_t bytes,
                CacheHints hints) {
  loops().relay(output, slot, input, bytes, hints);
}

}  // namespace unisono::reduce
