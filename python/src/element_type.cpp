#include "element_type.hpp"

#include <bit>

#include "unisono/error.hpp"

namespace unisono::python {
namespace {

namespace nb = nanobind;
using Code = nb::dlpack::dtype_code;

static_assert(std::endian::native == std::endian::little);

[[noreturn]] void refuse_swapped() {
  throw InvalidArgument("is byte-swapped; convert it to the machine's byte order");
}

[[noreturn]] void refuse_objects() {
  throw InvalidArgument("holds Python objects, which mean nothing to another rank");
}

DataType type_of(Code code, std::size_t size) {
  using enum DataType;
  const auto by_size = [size](std::initializer_list<DataType> candidates) {
    for (const DataType candidate : candidates) {
      if (size_of(candidate) == size) return candidate;
    }
    return opaque;
  };
  switch (code) {
    case Code::Bool:
      return by_size({boolean});
    case Code::Int:
      return by_size({int8, int16, int32, int64});
    case Code::UInt:
      return by_size({uint8, uint16, uint32, uint64});
    case Code::Float:
      return by_size({float16, float32, float64});
    case Code::Bfloat:
      return by_size({bfloat16});
    case Code::Complex:
      return by_size({complex64, complex128});
    case Code::Float8_E4M3FN:
      return by_size({float8_e4m3});
    case Code::Float8_E5M2:
      return by_size({float8_e5m2});
    default:
      return opaque;
  }
}

bool holds_objects(std::string_view format) {
  bool in_field_name = false;
  for (const char letter : format) {
    if (letter == ':') in_field_name = !in_field_name;
    if (letter == 'O' && !in_field_name) return true;
  }
  return false;
}

}  // namespace

DataType type_from_format(std::string_view format, std::size_t item_size) {
  const auto starts_with_one_of = [&format](std::string_view letters) {
    return !format.empty() && letters.find(format.front()) != std::string_view::npos;
  };
  if (starts_with_one_of(">!") && item_size > 1) refuse_swapped();
  if (starts_with_one_of("@=<>!^")) format.remove_prefix(1);
  if (format.size() == 1) {
    if (starts_with_one_of("fde")) return type_of(Code::Float, item_size);
    if (starts_with_one_of("bhilqn")) return type_of(Code::Int, item_size);
    if (starts_with_one_of("BHILQNc")) return type_of(Code::UInt, item_size);
    if (format == "?") return type_of(Code::Bool, item_size);
  }
  if (format == "Zf" || format == "Zd" || format == "F" || format == "D") {
    return type_of(Code::Complex, item_size);
  }
  if (holds_objects(format)) refuse_objects();
  return DataType::opaque;
}

DataType type_from_dlpack(nb::dlpack::dtype dtype) {
  const unsigned bits = dtype.bits * dtype.lanes;
  if (bits == 0 || bits % 8 != 0) throw InvalidArgument("has elements that are not whole bytes");
  return dtype.lanes == 1 ? type_of(static_cast<Code>(dtype.code), bits / 8) : DataType::opaque;
}

DataType type_from_numpy(nb::handle dtype) {
  if (nb::cast<bool>(dtype.attr("hasobject"))) refuse_objects();
  if (!nb::cast<bool>(dtype.attr("isnative"))) refuse_swapped();
  const nb::str text(dtype.attr("type").attr("__name__"));
  const std::string_view name = text.c_str();
  if (name == "bfloat16") return DataType::bfloat16;
  if (name == "float8_e4m3fn") return DataType::float8_e4m3;
  if (name == "float8_e5m2") return DataType::float8_e5m2;
  return DataType::opaque;
}

}  // namespace unisono::python
