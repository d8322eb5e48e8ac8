#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "unisono/export.hpp"

namespace unisono {

/// A key-value store through which ranks find each other. Give each communicator keys of its own.
class UNISONO_API Store {
 public:
  virtual ~Store() = default;

  virtual void set(const std::string& key, const std::string& value) = 0;

  /// The key's value, or nothing if it is not set within `patience`. It may give up sooner, but
  /// must return a value that is already set, even with no patience.
  virtual std::optional<std::string> get(const std::string& key,
                                         std::chrono::milliseconds patience) = 0;
};

}  // namespace unisono
