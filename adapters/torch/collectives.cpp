#include <c10/util/accumulate.h>

#include <algorithm>
#include <climits>

#include "backend.hpp"
#include "errors.hpp"
#include "monitored_barrier.hpp"
#include "sparse.hpp"
#include "streams.hpp"

// Lists and split sizes always take a collective's uneven form: one rank cannot tell from its own
// arguments that everyone's blocks are equal, and all must choose alike.

namespace unisono::pytorch {
namespace {

using c10d::OpType;

template <class Options>
Request request_for(OpType type, const Options& options) {
  return {type, options.asyncOp, options.timeout};
}

template <class Options>
int root_of(const Options& options) {
  return static_cast<int>(std::clamp<std::int64_t>(options.rootRank, INT_MIN, INT_MAX));
}

/// Torch wraps arguments in lists of one, from the days of several GPUs in a process.
template <class T>
const T& only(const std::vector<T>& list) {
  TORCH_CHECK_VALUE(list.size() == 1, "unisono: expected one tensor or list of tensors, not ",
                    list.size());
  return list.front();
}

at::TensorList first_or_none(const TensorLists& lists) {
  return lists.empty() ? at::TensorList() : lists.front();
}

void check_pairs(std::size_t outputs, std::size_t inputs) {
  TORCH_CHECK_VALUE(outputs == inputs, "unisono: ", outputs, " outputs for ", inputs, " inputs");
}

/// The element at which the block of `rank` starts; 0 if there are no blocks.
std::int64_t start_of(const Blocks& blocks, int rank) {
  return blocks.counts.empty() ? 0 : c10::sum_integers(blocks.counts.first(rank));
}

/// Elements for each rank, from rows of the first dimension; equal shares if none are given.
std::vector<std::size_t> split_rows(const at::Tensor& tensor, std::vector<std::int64_t> rows,
                                    int ranks) {
  TORCH_CHECK_VALUE(tensor.dim() > 0, "unisono: all_to_all_single cannot split a scalar");
  if (rows.empty()) {
    TORCH_CHECK_VALUE(tensor.size(0) % ranks == 0, "unisono: ", tensor.size(0),
                      " rows do not divide equally among ", ranks, " ranks");
    rows.assign(ranks, tensor.size(0) / ranks);
  }
  const bool each_fits = std::all_of(rows.begin(), rows.end(), [&](std::int64_t count) {
    return count >= 0 && count <= tensor.size(0);
  });
  TORCH_CHECK_VALUE(
      std::ssize(rows) == ranks && each_fits && c10::sum_integers(rows) == tensor.size(0),
      "unisono: the split sizes ", c10::IntArrayRef(rows), " do not share ", tensor.size(0),
      " rows among ", ranks, " ranks");
  const std::int64_t row = c10::multiply_integers(tensor.sizes().slice(1));
  std::vector<std::size_t> counts(rows.begin(), rows.end());
  for (auto& count : counts) count *= row;
  return counts;
}

}  // namespace

WorkPtr Backend::allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) {
  if (tensors.size() == 1 && tensors.front().is_sparse()) return allreduce_sparse(tensors, options);
  return issue(request_for(OpType::ALLREDUCE, options), tensors, [&](Batch& batch) {
    const auto& data = only(tensors);
    batch.all_reduce(batch.bind(data, Access::read_write), batch.reduction(options.reduceOp, data));
  });
}

WorkPtr Backend::allreduce_sparse(Tensors& tensors, const c10d::AllreduceOptions& options) {
  // Each step's sizes come from the one before, so all are synchronous; the Work is born complete.
  const auto step = [&](Description describe) {
    issue({OpType::_ALLREDUCE_SPARSE, /*async=*/false, options.timeout}, {}, describe);
  };
  TORCH_CHECK_VALUE(!coalesced_, "unisono: a sparse all_reduce cannot be coalesced");
  with_torch_errors([&] { sparse_all_reduce(only(tensors), options.reduceOp, size_, step); });
  if (!options.asyncOp) return nullptr;
  Operands done;
  if (tensors.front().is_cuda()) done.stream = current_stream(tensors.front().device());
  return c10::make_intrusive<AsyncWork>(rank_, Request{OpType::_ALLREDUCE_SPARSE}, collectives_,
                                        std::make_shared<Operation>(std::nullopt, std::move(done)),
                                        nullptr, tensors);
}

WorkPtr Backend::allreduce_coalesced(Tensors& tensors,
                                     const c10d::AllreduceCoalescedOptions& options) {
  return issue(request_for(OpType::ALLREDUCE_COALESCED, options), tensors, [&](Batch& batch) {
    for (const auto& data : tensors) {
      batch.all_reduce(batch.bind(data, Access::read_write),
                       batch.reduction(options.reduceOp, data));
    }
  });
}

WorkPtr Backend::reduce(Tensors& tensors, const c10d::ReduceOptions& options) {
  return issue(request_for(OpType::REDUCE, options), tensors, [&](Batch& batch) {
    const auto& data = only(tensors);
    const int root = root_of(options);
    batch.reduce(batch.bind(data, root == rank_ ? Access::read_write : Access::read), root,
                 batch.reduction(options.reduceOp, data));
  });
}

WorkPtr Backend::broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) {
  return issue(request_for(OpType::BROADCAST, options), tensors, [&](Batch& batch) {
    const int root = root_of(options);
    batch.broadcast(batch.bind(only(tensors), root == rank_ ? Access::read : Access::write), root);
  });
}

WorkPtr Backend::allgather(TensorLists& outputs, Tensors& inputs,
                           const c10d::AllgatherOptions& options) {
  return issue(request_for(OpType::ALLGATHER, options), first_or_none(outputs), [&](Batch& batch) {
    const Blocks blocks = batch.blocks_of(only(outputs));
    const Buffer output = batch.output(only(outputs));
    batch.all_gather(batch.input(only(inputs), {output, start_of(blocks, rank_)}), output, blocks);
  });
}

WorkPtr Backend::allgather_coalesced(TensorLists& outputs, Tensors& inputs,
                                     const c10d::AllgatherOptions& options) {
  Tensors results;
  for (const auto& list : outputs) results.insert(results.end(), list.begin(), list.end());
  return issue(request_for(OpType::ALLGATHER_COALESCED, options), results, [&](Batch& batch) {
    for (const auto& from_one_rank : outputs) check_pairs(from_one_rank.size(), inputs.size());
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      Tensors from_each_rank;
      for (const auto& from_one_rank : outputs) from_each_rank.push_back(from_one_rank[i]);
      const Blocks blocks = batch.blocks_of(from_each_rank);
      const Buffer output = batch.output(from_each_rank);
      batch.all_gather(batch.input(inputs[i], {output, start_of(blocks, rank_)}), output, blocks);
    }
  });
}

WorkPtr Backend::_allgather_base(at::Tensor& output, at::Tensor& input,
                                 const c10d::AllgatherOptions& options) {
  return all_gather_each(output, input, options);
}

WorkPtr Backend::allgather_into_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                                 const c10d::AllgatherOptions& options) {
  return all_gather_each(outputs, inputs, options);
}

WorkPtr Backend::all_gather_each(at::TensorList outputs, at::TensorList inputs,
                                 const c10d::AllgatherOptions& options) {
  return issue(request_for(OpType::_ALLGATHER_BASE, options), outputs, [&](Batch& batch) {
    check_pairs(outputs.size(), inputs.size());
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const Buffer output = batch.output(outputs[i]);
      batch.all_gather(batch.input(inputs[i], {output, rank_ * inputs[i].numel()}), output);
    }
  });
}

WorkPtr Backend::reduce_scatter(Tensors& outputs, TensorLists& inputs,
                                const c10d::ReduceScatterOptions& options) {
  return issue(request_for(OpType::REDUCE_SCATTER, options), outputs, [&](Batch& batch) {
    const Blocks blocks = batch.blocks_of(only(inputs));
    const Buffer output = batch.output(only(outputs));
    batch.reduce_scatter(batch.input(only(inputs), {output, -start_of(blocks, rank_)}), blocks,
                         output, batch.reduction(options.reduceOp, only(outputs)));
  });
}

WorkPtr Backend::_reduce_scatter_base(at::Tensor& output, at::Tensor& input,
                                      const c10d::ReduceScatterOptions& options) {
  return reduce_scatter_each(output, input, options);
}

WorkPtr Backend::reduce_scatter_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                                 const c10d::ReduceScatterOptions& options) {
  return reduce_scatter_each(outputs, inputs, options);
}

WorkPtr Backend::reduce_scatter_each(at::TensorList outputs, at::TensorList inputs,
                                     const c10d::ReduceScatterOptions& options) {
  return issue(request_for(OpType::_REDUCE_SCATTER_BASE, options), outputs, [&](Batch& batch) {
    check_pairs(outputs.size(), inputs.size());
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const Buffer output = batch.output(outputs[i]);
      batch.reduce_scatter(batch.input(inputs[i], {output, -rank_ * outputs[i].numel()}), output,
                           batch.reduction(options.reduceOp, outputs[i]));
    }
  });
}

WorkPtr Backend::gather(TensorLists& outputs, Tensors& inputs, const c10d::GatherOptions& options) {
  return issue(request_for(OpType::GATHER, options), first_or_none(outputs), [&](Batch& batch) {
    const int root = root_of(options);
    const Blocks blocks = root == rank_ ? batch.blocks_of(only(outputs)) : Blocks();
    const Buffer output = root == rank_ ? batch.output(only(outputs)) : Buffer();
    batch.gather(batch.input(only(inputs), {output, start_of(blocks, rank_)}), output, blocks,
                 root);
  });
}

WorkPtr Backend::gather_single(at::Tensor& output, at::Tensor& input,
                               const c10d::GatherOptions& options) {
  return issue(request_for(OpType::GATHER, options), output, [&](Batch& batch) {
    const int root = root_of(options);
    const Buffer into = root == rank_ ? batch.output(output) : Buffer();
    batch.gather(batch.input(input, {into, rank_ * input.numel()}), into, root);
  });
}

WorkPtr Backend::scatter(Tensors& outputs, TensorLists& inputs,
                         const c10d::ScatterOptions& options) {
  return issue(request_for(OpType::SCATTER, options), outputs, [&](Batch& batch) {
    const int root = root_of(options);
    const Blocks blocks = root == rank_ ? batch.blocks_of(only(inputs)) : Blocks();
    const Buffer output = batch.output(only(outputs));
    const Buffer input =
        root == rank_ ? batch.input(only(inputs), {output, -start_of(blocks, rank_)}) : Buffer();
    batch.scatter(input, blocks, output, root);
  });
}

WorkPtr Backend::alltoall(Tensors& outputs, Tensors& inputs, const c10d::AllToAllOptions& options) {
  return issue(request_for(OpType::ALLTOALL, options), outputs, [&](Batch& batch) {
    const Blocks sent = batch.blocks_of(inputs);
    const Blocks received = batch.blocks_of(outputs);
    const Buffer output = batch.output(outputs);
    batch.all_to_all(batch.input(inputs, {output, std::nullopt}), sent, output, received);
  });
}

WorkPtr Backend::alltoall_base(at::Tensor& output, at::Tensor& input,
                               std::vector<std::int64_t>& output_rows,
                               std::vector<std::int64_t>& input_rows,
                               const c10d::AllToAllOptions& options) {
  return issue(request_for(OpType::ALLTOALL_BASE, options), output, [&](Batch& batch) {
    const Blocks sent = batch.blocks(split_rows(input, input_rows, size_));
    const Blocks received = batch.blocks(split_rows(output, output_rows, size_));
    const Buffer into = batch.output(output);
    batch.all_to_all(batch.input(input, {into, std::nullopt}), sent, into, received);
  });
}

WorkPtr Backend::barrier(const c10d::BarrierOptions& options) {
  // As with NCCL, no rank passes before the kernels on everyone's current stream have run.
  c10::DeviceIndex gpu = last_gpu_;
  if (bound_device_id_ && bound_device_id_->is_cuda()) gpu = bound_device_id_->index();
  if (gpu >= 0 && !is_capturing({c10::kCUDA, gpu})) current_stream({c10::kCUDA, gpu}).synchronize();
  return issue(request_for(OpType::BARRIER, options), {}, [](Batch& batch) { batch.barrier(); });
}

void Backend::monitoredBarrier(const c10d::BarrierOptions& options, bool /*wait_all_ranks*/) {
  with_torch_errors([&] {
    const auto timeout = options.timeout.count() > 0 ? options.timeout : communicator_.timeout();
    monitored_barrier(communicator_, monitored_barriers_++, timeout);
  });
}

WorkPtr Backend::send(Tensors& tensors, int destination, int tag) {
  return issue({OpType::SEND}, tensors,
               [&](Batch& batch) { batch.send(batch.input(only(tensors)), destination, tag); });
}

WorkPtr Backend::recv(Tensors& tensors, int source, int tag) {
  return issue({OpType::RECV}, tensors,
               [&](Batch& batch) { batch.recv(batch.output(only(tensors)), source, tag); });
}

WorkPtr Backend::recvAnysource(Tensors& tensors, int tag) { return recv(tensors, any_source, tag); }

}  // namespace unisono::pytorch
