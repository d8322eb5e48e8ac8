#pragma once

#include <array>
#include <cstddef>

#include "unisono/export.hpp"

namespace unisono {

/// Names a communicator that does not exist yet. One process makes it and hands it to all ranks.
struct UNISONO_API UniqueId {
  std::array<std::byte, 128> bytes{};

  static UniqueId generate();
  friend bool operator==(const UniqueId&, const UniqueId&) = default;
};

}  // namespace unisono
