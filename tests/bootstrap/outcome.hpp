#pragma once

#include <fmt/core.h>

#include <string>

#include "unisono/error.hpp"

namespace unisono::bootstrap {

/// "ok", or the type and the text of what `action` throws.
template <class Action>
std::string outcome_of(const Action& action) {
  try {
    action();
    return "ok";
  } catch (const TimeoutError& error) {
    return fmt::format("TimeoutError({}): {}", error.rank(), error.what());
  } catch (const PeerError& error) {
    return fmt::format("PeerError({}): {}", error.rank(), error.what());
  } catch (const MismatchError& error) {
    return fmt::format("MismatchError: {}", error.what());
  } catch (const InvalidArgument& error) {
    return fmt::format("InvalidArgument: {}", error.what());
  } catch (const std::exception& error) {
    return fmt::format("other: {}", error.what());
  }
}

}  // namespace unisono::bootstrap
