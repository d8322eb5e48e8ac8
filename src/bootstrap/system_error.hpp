#pragma once

#include <string_view>

namespace unisono::bootstrap {

/// Throws errno as "cannot <action>: <cause>": an OutOfMemory where it is one, else an Error.
[[noreturn]] void throw_system_error(std::string_view action);

}  // namespace unisono::bootstrap
