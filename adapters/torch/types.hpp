#pragma once

#include <c10/core/ScalarType.h>

#include <torch/csrc/distributed/c10d/Types.hpp>

#include "unisono/data_type.hpp"
#include "unisono/reduction.hpp"

namespace unisono::pytorch {

/// `opaque` for the dtypes that the library can move but not reduce.
DataType to_data_type(c10::ScalarType type);

Op to_op(const c10d::ReduceOp& op);

}  // namespace unisono::pytorch
