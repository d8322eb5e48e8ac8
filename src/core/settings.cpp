#include "unisono/settings.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>

#include "bootstrap/environment.hpp"
#include "unisono/error.hpp"

namespace unisono {
namespace {

struct Unit {
  std::array<std::string_view, 5> spellings;
  double milliseconds;
};

constexpr std::array<Unit, 5> units{{
    {{"", "s", "sec", "second", "seconds"}, 1e3},
    {{"ms", "msec", "millis", "millisecond", "milliseconds"}, 1},
    {{"m", "min", "mins", "minute", "minutes"}, 60e3},
    {{"h", "hr", "hrs", "hour", "hours"}, 3600e3},
    {{"d", "day", "days"}, 86400e3},
}};
constexpr double longest_duration = 365 * 86400e3;

std::chrono::milliseconds parse_duration(const char* name, std::string_view text) {
  const auto refuse = [&](std::string_view cause) {
    return InvalidArgument(fmt::format("{} is \"{}\", but must be {}", name, text, cause));
  };

  double number = 0;
  const auto [rest, error] = std::from_chars(text.begin(), text.end(), number);
  std::string spelling(bootstrap::trimmed({rest, text.end()}));
  for (char& letter : spelling) {
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  const auto* unit = std::ranges::find_if(units, [&](const Unit& candidate) {
    return std::ranges::count(candidate.spellings, spelling) > 0;
  });
  if (error != std::errc() || unit == units.end()) {
    throw refuse("a time such as 30 (seconds), 30s, 500ms, 2m or 1.5h");
  }

  const double milliseconds = number * unit->milliseconds;
  if (!(milliseconds >= 1 && milliseconds <= longest_duration)) throw refuse("from 1ms to 365d");
  return std::chrono::milliseconds(std::llround(milliseconds));
}

}  // namespace

Settings Settings::from_env() {
  Settings settings;
  constexpr const char* timeout = "UNISONO_TIMEOUT";
  if (const auto text = bootstrap::variable(timeout); !text.empty()) {
    settings.timeout = parse_duration(timeout, text);
  }
  return settings;
}

}  // namespace unisono
