#include "types.hpp"

namespace unisono::pytorch {

DataType to_data_type(c10::ScalarType type) {
  switch (type) {
    case c10::ScalarType::Bool:
      return DataType::boolean;
    case c10::ScalarType::Char:
      return DataType::int8;
    case c10::ScalarType::Byte:
      return DataType::uint8;
    case c10::ScalarType::Short:
      return DataType::int16;
    case c10::ScalarType::UInt16:
      return DataType::uint16;
    case c10::ScalarType::Int:
      return DataType::int32;
    case c10::ScalarType::UInt32:
      return DataType::uint32;
    case c10::ScalarType::Long:
      return DataType::int64;
    case c10::ScalarType::UInt64:
      return DataType::uint64;
    case c10::ScalarType::Float8_e4m3fn:
      return DataType::float8_e4m3;
    case c10::ScalarType::Float8_e5m2:
      return DataType::float8_e5m2;
    case c10::ScalarType::Half:
      return DataType::float16;
    case c10::ScalarType::BFloat16:
      return DataType::bfloat16;
    case c10::ScalarType::Float:
      return DataType::float32;
    case c10::ScalarType::Double:
      return DataType::float64;
    case c10::ScalarType::ComplexFloat:
      return DataType::complex64;
    case c10::ScalarType::ComplexDouble:
      return DataType::complex128;
    default:
      return DataType::opaque;
  }
}

Op to_op(const c10d::ReduceOp& op) {
  switch (op.op_) {
    case c10d::ReduceOp::SUM:
      return Op::sum;
    case c10d::ReduceOp::AVG:
      return Op::average;
    case c10d::ReduceOp::PRODUCT:
      return Op::product;
    case c10d::ReduceOp::MIN:
      return Op::min;
    case c10d::ReduceOp::MAX:
      return Op::max;
    case c10d::ReduceOp::BAND:
      return Op::bit_and;
    case c10d::ReduceOp::BOR:
      return Op::bit_or;
    case c10d::ReduceOp::BXOR:
      return Op::bit_xor;
    case c10d::ReduceOp::PREMUL_SUM:
      return Op::scaled_sum;
    default:
      TORCH_CHECK_VALUE(false, "unisono: unknown ReduceOp ", static_cast<int>(op.op_));
  }
}

}  // namespace unisono::pytorch
