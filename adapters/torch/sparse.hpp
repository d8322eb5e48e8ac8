#pragma once

#include <c10/util/FunctionRef.h>

#include "batch.hpp"

namespace unisono::pytorch {

/// Runs the calls that its argument adds to a batch, synchronously.
using RunStep = c10::function_ref<void(c10::function_ref<void(Batch&)>)>;

/// Replaces a COO tensor with the coalesced sum or average of all ranks' tensors.
void sparse_all_reduce(const at::Tensor& tensor, const c10d::ReduceOp& op, int ranks, RunStep run);

}  // namespace unisono::pytorch
