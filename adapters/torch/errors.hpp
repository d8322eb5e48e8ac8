#pragma once

#include <exception>
#include <string_view>
#include <utility>

#include "unisono/error.hpp"

namespace unisono::pytorch {

inline constexpr std::string_view error_prefix = "unisono: ";

/// The exception that torch shows to Python for one of the library's. Others come back unchanged.
std::exception_ptr to_torch_error(const std::exception_ptr& error);

/// Calls `body` on behalf of torch.
template <class Body>
decltype(auto) with_torch_errors(Body&& body) {
  try {
    return std::forward<Body>(body)();
  } catch (const Error&) {
    std::rethrow_exception(to_torch_error(std::current_exception()));
  }
}

}  // namespace unisono::pytorch
