#pragma once

#include <cstdint>
#include <optional>
#include <type_traits>

#include "unisono/data_type.hpp"
#include "unisono/reduction.hpp"

namespace unisono::reduce {

/// The arithmetic that carries out an operator on a type. Pairs that give the same bits share one
/// rule, and so one loop.
struct Rule {
  DataType type;
  Op op;
  friend constexpr bool operator==(Rule, Rule) = default;
};

constexpr bool is_bitwise(Op op) {
  return op == Op::bit_and || op == Op::bit_or || op == Op::bit_xor;
}

constexpr bool is_sum(Op op) { return op == Op::sum || op == Op::average || op == Op::scaled_sum; }

/// Empty if the operator is not defined for the type.
constexpr std::optional<Rule> rule_for(DataType type, Op op) {
  if (type >= DataType::opaque || op >= Op::custom) return std::nullopt;
  if (type == DataType::boolean) {
    if (op == Op::average || op == Op::scaled_sum) return std::nullopt;
    if (op == Op::sum || op == Op::max) return Rule{type, Op::bit_or};
    if (op == Op::product || op == Op::min) return Rule{type, Op::bit_and};
    return Rule{type, op};
  }
  if (type <= DataType::uint64) {
    if (is_bitwise(op)) return Rule{DataType::uint8, op};
    if (op == Op::min || op == Op::max || op == Op::average) return Rule{type, op};
    // Wrapping arithmetic ignores the sign. Each unsigned type follows its signed one.
    return Rule{static_cast<DataType>((static_cast<int>(type) + 1) & ~1), op};
  }
  if (is_bitwise(op)) return std::nullopt;
  if (type <= DataType::float64) return Rule{type, op};
  if (!is_sum(op)) return std::nullopt;
  return Rule{type == DataType::complex64 ? DataType::float32 : DataType::float64, op};
}

/// Whether some pair has this rule.
template <class Element, Op op>
inline constexpr bool is_rule = rule_for(data_type_of<Element>, op) == Rule{data_type_of<Element>,
                                                                            op};

template <class... Types>
struct TypeList {};
template <Op... ops>
struct OpList {};

using RuleElements = TypeList<bool, std::int8_t, std::uint8_t, std::int16_t, std::uint16_t,
                              std::int32_t, std::uint32_t, std::int64_t, std::uint64_t, Float8E4M3,
                              Float8E5M2, Float16, BFloat16, float, double>;
using RuleOps = OpList<Op::sum, Op::product, Op::min, Op::max, Op::average, Op::bit_and, Op::bit_or,
                       Op::bit_xor, Op::scaled_sum>;

}  // namespace unisono::reduce
