#include "bootstrap/system_error.hpp"

#include <fmt/core.h>

#include <cerrno>
#include <system_error>

#include "unisono/error.hpp"

namespace unisono::bootstrap {

void throw_system_error(std::string_view action) {
  const int code = errno;
  const auto message = fmt::format("cannot {}: {}{}", action, std::generic_category().message(code),
                                   code == EMFILE ? " (raise `ulimit -n`)" : "");
  if (code == ENOMEM || code == ENOSPC) throw OutOfMemory(message);
  throw Error(message);
}

}  // namespace unisono::bootstrap
