#include "unisono/generator_state.hpp"

#include <fmt/core.h>

#include <bit>
#include <cstring>

#include "unisono/error.hpp"

namespace unisono {
namespace {

struct Saved {
  std::array<char, 4> magic{'U', 'R', 'N', 'G'};
  /// Rises when a state would give other numbers than it did.
  std::uint32_t version = 1;
  GeneratorState state;
};

static_assert(sizeof(Saved) == GeneratorState::saved_size);
static_assert(std::endian::native == std::endian::little);

}  // namespace

std::array<std::byte, GeneratorState::saved_size> GeneratorState::save() const {
  return std::bit_cast<std::array<std::byte, saved_size>>(Saved{.state = *this});
}

GeneratorState GeneratorState::load(std::span<const std::byte> saved) {
  if (saved.size() != saved_size) {
    throw InvalidArgument(
        fmt::format("a saved generator state has {} bytes, not {}", saved_size, saved.size()));
  }
  const Saved known;
  Saved found;
  std::memcpy(&found, saved.data(), saved_size);
  if (found.magic != known.magic) {
    throw InvalidArgument("these bytes are not a saved generator state");
  }
  if (found.version != known.version) {
    throw InvalidArgument(
        fmt::format("the saved generator state has version {}, but this library reads version {}",
                    found.version, known.version));
  }
  return found.state;
}

}  // namespace unisono
