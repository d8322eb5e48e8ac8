#pragma once

#include <array>
#include <cstddef>

#include "reduce/host_fold.hpp"

namespace unisono::reduce {

/// The loops for one instruction set.
struct HostLoops {
  static constexpr std::size_t type_count = static_cast<std::size_t>(DataType::opaque) + 1;
  static constexpr std::size_t op_count = static_cast<std::size_t>(Op::custom) + 1;

  std::array<std::array<FoldFunction, op_count>, type_count> folds{};
  decltype(&host_relay) relay = nullptr;

  [[nodiscard]] constexpr FoldFunction fold(DataType type, Op op) const {
    return folds[static_cast<std::size_t>(type)][static_cast<std::size_t>(op)];
  }
};

/// The loops for the best instruction set that Highway allows now, which a test can restrict.
const HostLoops& choose_host_loops();

}  // namespace unisono::reduce
