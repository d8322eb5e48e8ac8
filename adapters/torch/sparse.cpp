#include "sparse.hpp"

#include <ATen/ATen.h>
#include <c10/util/accumulate.h>

#include <algorithm>

#include "types.hpp"
#include "unisono/error.hpp"

namespace unisono::pytorch {
namespace {

/// Coalesces `tensor`, and gives every rank's number of entries. All ranks throw alike if their
/// shapes or operators differ.
std::vector<std::size_t> exchange_entry_counts(at::Tensor& tensor, const c10d::ReduceOp& op,
                                               int ranks, RunStep run) {
  std::vector<std::int64_t> mine{0, op.op_, tensor.sparse_dim()};
  mine.insert(mine.end(), tensor.sizes().begin(), tensor.sizes().end());
  const at::Tensor everyone = at::empty({ranks, std::ssize(mine)}, at::kLong);
  run([&](Batch& batch) {  // The peers hear of whatever fails in here.
    TORCH_CHECK_VALUE(to_op(op) == Op::sum || to_op(op) == Op::average,
                      "unisono: a sparse all_reduce takes SUM or AVG, not ", name_of(to_op(op)));
    tensor = tensor.coalesce();
    mine.front() = tensor._nnz();
    batch.all_gather(batch.input(at::tensor(mine, at::kLong)), batch.output(everyone));
  });

  std::vector<std::size_t> counts;
  const auto row = [&](int rank) {
    return c10::IntArrayRef(everyone.const_data_ptr<std::int64_t>() + rank * mine.size(),
                            mine.size());
  };
  for (int rank = 0; rank < ranks; ++rank) {
    if (row(rank).slice(1) != row(0).slice(1)) {
      throw MismatchError(c10::str("sparse all_reduce: rank ", rank, " has shape ",
                                   row(rank).slice(3), " and rank 0 has ", row(0).slice(3),
                                   "; shape, sparse_dim and operator must agree"));
    }
    counts.push_back(row(rank).front());
  }
  return counts;
}

/// Adds the gathering of tensors that hold one entry in each row, and gives its output.
at::Tensor gather_entries(Batch& batch, const at::Tensor& mine, std::vector<std::size_t> counts) {
  auto shape = mine.sizes().vec();
  shape.front() = c10::sum_integers(counts);
  at::Tensor all = at::empty(shape, mine.options());
  for (auto& count : counts) count *= c10::multiply_integers(mine.sizes().slice(1));
  batch.all_gather(batch.input(mine), batch.output(all), batch.blocks(std::move(counts)));
  return all;
}

}  // namespace

void sparse_all_reduce(const at::Tensor& tensor, const c10d::ReduceOp& op, int ranks, RunStep run) {
  const at::AutoDispatchBelowADInplaceOrView no_autograd;
  at::Tensor mine = tensor;
  const auto counts = exchange_entry_counts(mine, op, ranks, run);
  at::Tensor indices;
  at::Tensor values;
  run([&](Batch& batch) {
    indices = gather_entries(batch, mine._indices().t(), counts);
    values = gather_entries(batch, mine._values(), counts);
  });
  at::Tensor result = at::_sparse_coo_tensor_with_dims_and_tensors(
                          tensor.sparse_dim(), tensor.dense_dim(), tensor.sizes(),
                          indices.t().contiguous(), values, tensor.options())
                          .coalesce();
  if (to_op(op) == Op::average) {
    const bool whole = c10::isIntegralType(tensor.scalar_type(), /*includeBool=*/true);
    result._values().div_(ranks, whole ? std::optional<std::string_view>("trunc") : std::nullopt);
  }
  tensor.copy_(result);
}

}  // namespace unisono::pytorch
