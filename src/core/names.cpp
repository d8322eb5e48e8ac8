#include <array>

#include "unisono/call.hpp"

namespace unisono {
namespace {

template <class Enum, std::size_t count>
std::string_view look_up(Enum value, const std::array<const char*, count>& names) {
  const auto index = static_cast<std::size_t>(value);
  return index < count ? names[index] : "unknown";
}

}  // namespace

std::string_view name_of(DataType type) {
  static constexpr std::array names{
      "bool",     "int8",    "uint8",   "int16",       "uint16",      "int32",
      "uint32",   "int64",   "uint64",  "float8_e4m3", "float8_e5m2", "float16",
      "bfloat16", "float32", "float64", "complex64",   "complex128",  "opaque"};
  return look_up(type, names);
}

std::string_view name_of(Op op) {
  static constexpr std::array names{"sum",     "product", "min",     "max",        "average",
                                    "bit_and", "bit_or",  "bit_xor", "scaled_sum", "custom"};
  return look_up(op, names);
}

std::string_view name_of(CallKind kind) {
  static constexpr std::array names{"barrier",    "all_reduce",     "reduce",         "broadcast",
                                    "all_gather", "reduce_scatter", "gather",         "scatter",
                                    "all_to_all", "inclusive_scan", "exclusive_scan", "send",
                                    "recv"};
  return look_up(kind, names);
}

}  // namespace unisono
