#pragma once

#include <exception>
#include <functional>
#include <string>
#include <typeinfo>
#include <vector>

namespace unisono::conformance {

/// Where a check was called from.
struct Place {
  const char* file;
  int line;
  static Place here(const char* in = __builtin_FILE(), int at = __builtin_LINE()) {
    return {in, at};
  }
};

using Phrases = std::vector<std::string>;

/// What `action` throws, or null.
std::exception_ptr error_of(const std::function<void()>& action);

/// Fails unless `error` is of exactly that type and has each of the phrases in its text.
void expect_error(const std::type_info& type, const std::exception_ptr& error,
                  const Phrases& phrases = {}, Place place = Place::here());

template <class Expected>
void expect_error(const std::function<void()>& action, const Phrases& phrases = {},
                  Place place = Place::here()) {
  expect_error(typeid(Expected), error_of(action), phrases, place);
}

/// How errors name a rank.
inline std::string rank_phrase(int rank) { return "rank " + std::to_string(rank); }

}  // namespace unisono::conformance
