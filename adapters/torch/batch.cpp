#include "batch.hpp"

#include <ATen/MemoryOverlap.h>

#include <algorithm>
#include <cstdint>
#include <utility>

#include "cuda_segments.hpp"
#include "streams.hpp"
#include "types.hpp"

namespace unisono::pytorch {
namespace {

std::uintptr_t address_of(const void* data) { return reinterpret_cast<std::uintptr_t>(data); }

/// Whether the tensors are one plain run of memory, as the chunks of a contiguous tensor are.
bool form_one_run(at::TensorList tensors) {
  std::uintptr_t end = address_of(tensors.front().const_data_ptr());
  for (const auto& tensor : tensors) {
    if (!tensor.is_contiguous() || tensor.is_conj() || tensor.is_neg() ||
        !tensor.is_alias_of(tensors.front()) || address_of(tensor.const_data_ptr()) != end) {
      return false;
    }
    end += tensor.nbytes();
  }
  return true;
}

bool overlap(const ConstBuffer& a, const ConstBuffer& b) {
  return address_of(a.data) < address_of(b.data) + b.size_bytes() &&
         address_of(b.data) < address_of(a.data) + a.size_bytes();
}

bool fits(const ConstBuffer& input, const Beside& beside) {
  const Buffer& output = beside.output;
  return !overlap(input, output) ||
         (beside.in_place_at && address_of(input.data) - address_of(output.data) ==
                                    *beside.in_place_at * std::uintptr_t{output.element_size});
}

}  // namespace

Buffer Batch::bind(at::TensorList tensors, Access access, const Beside& beside) {
  TORCH_CHECK_VALUE(!tensors.empty(), "unisono: a list of tensors is empty");
  std::int64_t count = 0;
  for (const auto& tensor : tensors) {
    admit(tensor, tensors.front());
    count += tensor.numel();
  }
  const ConstBuffer run(tensors.front().const_data_ptr(), count * tensors.front().element_size(),
                        DataType::opaque);
  const bool direct = form_one_run(tensors) && fits(run, beside) && !clashes(run, access);
  const at::Tensor& memory =
      operands_.held.emplace_back(direct ? tensors.front() : stage(tensors, count, access));

  // Asking for a writable pointer would unshare a copy-on-write input.
  void* data = access == Access::read ? const_cast<void*>(memory.const_data_ptr())
                                      : memory.mutable_data_ptr();
  Buffer buffer(data, count, to_data_type(memory.scalar_type()));
  buffer.element_size = memory.element_size();
  if (memory.is_cpu()) return buffer;
  share_cuda_segment(data);
  return on_gpu(buffer, view_of(*operands_.stream));
}

void Batch::admit(const at::Tensor& tensor, const at::Tensor& first) {
  TORCH_CHECK_VALUE(tensor.layout() == c10::kStrided && !tensor.is_nested(),
                    "unisono: only all_reduce takes sparse tensors, in COO layout; this one is ",
                    tensor.is_nested() ? "nested" : c10::str(tensor.layout()));
  TORCH_CHECK_VALUE(tensor.dtype() == first.dtype() && tensor.device() == first.device(),
                    "unisono: a list mixes ", first.scalar_type(), " on ", first.device(), " with ",
                    tensor.scalar_type(), " on ", tensor.device());
  if (!tensor.is_cpu()) {
    TORCH_CHECK_VALUE(tensor.is_cuda(), "unisono: a tensor is on ", tensor.device(),
                      ", but the backend serves only CPU and CUDA tensors");
    if (!operands_.stream) operands_.stream = current_stream(tensor.device());
    TORCH_CHECK_VALUE(tensor.device() == operands_.device(), "unisono: one call has tensors on ",
                      operands_.device(), " and on ", tensor.device());
  }
  pending_.wait_for_writers_of(tensor);
}

at::Tensor Batch::stage(at::TensorList tensors, std::int64_t count, Access access) {
  const at::AutoDispatchBelowADInplaceOrView no_autograd;
  at::Tensor staging = pool_.empty(communicator_, count, tensors.front().options());
  std::int64_t offset = 0;
  for (const auto& tensor : tensors) {
    at::Tensor piece = staging.narrow(0, offset, tensor.numel()).view(tensor.sizes());
    offset += tensor.numel();
    if (access != Access::write) piece.copy_(tensor);
    if (access == Access::read) continue;
    TORCH_CHECK_VALUE(at::has_internal_overlap(tensor) != at::MemOverlap::Yes,
                      "unisono: an output has elements that share memory, as after expand(); "
                      "clone() it first");
    operands_.held.push_back(tensor);
    operands_.copies.push_back({tensor, std::move(piece)});
  }
  return staging;
}

Blocks Batch::blocks(std::vector<std::size_t> counts) {
  return counts_.emplace_front(std::move(counts));
}

Blocks Batch::blocks_of(at::TensorList tensors) {
  TORCH_CHECK_VALUE(std::ssize(tensors) == communicator_.size(), "unisono: a list has ",
                    tensors.size(), " tensors, but the group has ", communicator_.size(), " ranks");
  std::vector<std::size_t> counts;
  counts.reserve(tensors.size());
  for (const auto& tensor : tensors) counts.push_back(tensor.numel());
  return blocks(std::move(counts));
}

Reduction Batch::reduction(const c10d::ReduceOp& op, const at::Tensor& data) {
  TORCH_CHECK_VALUE(to_data_type(data.scalar_type()) != DataType::opaque,
                    "unisono: ", data.scalar_type(), " tensors can be moved but not reduced");
  if (op.op_ != c10d::ReduceOp::PREMUL_SUM) return to_op(op);

  const auto* factor = dynamic_cast<const c10d::NCCLPreMulSumSupplement*>(op.supplement_.get());
  TORCH_CHECK_VALUE(factor != nullptr, "unisono: PREMUL_SUM needs a factor");
  if (!factor->tensor_factor.defined()) return Reduction::scaled_sum(factor->double_factor);
  if (data.is_cpu() || factor->tensor_factor.is_cpu()) {
    return Reduction::scaled_sum(factor->tensor_factor.item<double>());
  }
  const auto scale = factor->tensor_factor.to(data.device(), toRealValueType(data.scalar_type()));
  return Reduction::scaled_sum_from_gpu(input(scale).data);
}

// Torch lets the messages of a batch share a tensor, as its own pipelines do; a Group does not.
bool Batch::clashes(const ConstBuffer& memory, Access access) const {
  return has_messages_ && std::any_of(calls_.begin(), calls_.end(), [&](const Call& call) {
           return overlap(memory, call.output) ||
                  (access != Access::read && overlap(memory, call.input));
         });
}

void Batch::submit(const Call& call) {
  calls_.push_back(call);
  has_messages_ |= call.kind == CallKind::send || call.kind == CallKind::recv;
}

bool Batch::has_sends() const {
  return std::any_of(calls_.begin(), calls_.end(),
                     [](const Call& call) { return call.kind == CallKind::send; });
}

void Batch::run() {
  if (calls_.size() == 1) {
    communicator_.submit(calls_.front());
  } else {
    group().run();
  }
  operands_.copy_back();
}

Work Batch::start() {
  return calls_.size() == 1 ? communicator_.async().submit(calls_.front()) : group().start();
}

Group Batch::group() {
  Group group;
  for (const Call& call : calls_) group.on(communicator_).submit(call);
  return group;
}

}  // namespace unisono::pytorch
