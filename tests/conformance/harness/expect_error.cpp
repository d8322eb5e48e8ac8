#include "conformance/harness/expect_error.hpp"

#include <gtest/gtest.h>

namespace unisono::conformance {

std::exception_ptr error_of(const std::function<void()>& action) {
  try {
    action();
    return nullptr;
  } catch (...) {
    return std::current_exception();
  }
}

void expect_error(const std::type_info& type, const std::exception_ptr& error,
                  const Phrases& phrases, Place place) {
  if (!error) {
    ADD_FAILURE_AT(place.file, place.line) << "Expected " << type.name() << ", got no error";
    return;
  }
  try {
    std::rethrow_exception(error);
  } catch (const std::exception& thrown) {
    const std::string_view text = thrown.what();
    if (typeid(thrown) != type) {
      ADD_FAILURE_AT(place.file, place.line)
          << "Expected " << type.name() << ", got " << typeid(thrown).name() << ": " << text;
    }
    for (const std::string& phrase : phrases) {
      if (text.find(phrase) != std::string_view::npos) continue;
      ADD_FAILURE_AT(place.file, place.line) << '"' << phrase << "\" is not in: " << text;
    }
  }
}

}  // namespace unisono::conformance
