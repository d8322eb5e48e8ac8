#include "unisono/version.hpp"

namespace unisono {

std::string_view version() { return UNISONO_VERSION; }

}  // namespace unisono
