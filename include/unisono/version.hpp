#pragma once

#include <string_view>

#include "unisono/export.hpp"

namespace unisono {

/// The library's version, as "major.minor.patch".
UNISONO_API std::string_view version();

}  // namespace unisono
