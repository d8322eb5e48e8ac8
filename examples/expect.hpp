#pragma once

#include <stdexcept>
#include <string>

/// The examples check their own results. Unlike assert, this stays in a release build.
inline void expect(bool holds, const std::string& claim) {
  if (!holds) throw std::logic_error("not true: " + claim);
}

/// The exit code by which an example tells CTest that it cannot run here.
inline constexpr int skipped = 77;
