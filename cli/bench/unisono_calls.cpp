#include "bench/unisono_calls.hpp"

#include <functional>

#include "bench/values.hpp"
#include "unisono/error.hpp"

namespace unisono::bench {
namespace {

/// A sum, as a user would write it.
Reduction custom_sum(DataType type) {
  switch (type) {
    case DataType::int32:  // Unsigned, so that it may wrap.
      return Reduction::custom<std::uint32_t>(std::plus<>());
    case DataType::int64:
      return Reduction::custom<std::uint64_t>(std::plus<>());
    case DataType::float32:
      return Reduction::custom<float>(std::plus<>());
    case DataType::float64:
      return Reduction::custom<double>(std::plus<>());
    default:
      throw InvalidArgument("--op custom is written for int32, int64, float32 and float64");
  }
}

Reduction reduction_of(const Case& settled, int rank) {
  if (settled.op == Op::scaled_sum) return Reduction::scaled_sum(scale_of(rank));
  return settled.op == Op::custom ? custom_sum(settled.type) : Reduction(settled.op);
}

}  // namespace

StepCalls::StepCalls(const Case& settled, const Shape& shape, std::span<const Slot> slots,
                     const Contender& contender, StreamView stream)
    : reduction_(reduction_of(settled, contender.rank())) {
  const auto view = [&](std::byte* data, std::size_t count) {
    const Buffer buffer(data, count, settled.type);
    return contender.device().is_cpu() ? buffer : on_gpu(buffer, stream);
  };
  for (const Slot& slot : slots) outputs_.push_back(view(slot.output, shape.output_count));

  for (std::size_t i = 0; i < slots.size(); i += settled.parts) {
    const Buffer input = view(slots[i].input, shape.input_count);
    if (settled.operation.kind == Kind::all_reduce_parts) {
      all_reduce_parts(std::span(outputs_).subspan(i, settled.parts), reduction_);
    } else if (settled.operation.uneven) {
      add_uneven(settled.operation.kind, input, outputs_[i], shape.block_counts);
    } else {
      add_even(settled, input, outputs_[i], contender.rank(), contender.size());
    }
  }
}

// Where a call has no branch for it here, the overlap of input and output makes it in place.
void StepCalls::add_even(const Case& settled, Buffer input, Buffer output, int rank, int ranks) {
  const bool in_place = settled.in_place();
  switch (settled.operation.kind) {
    case Kind::all_reduce:
      return in_place ? all_reduce(output, reduction_) : all_reduce(input, output, reduction_);
    case Kind::reduce:
      return in_place ? reduce(input, root, reduction_) : reduce(input, output, root, reduction_);
    case Kind::reduce_scatter:
      return reduce_scatter(input, output, reduction_);
    case Kind::inclusive_scan:
      return inclusive_scan(input, output, reduction_);
    case Kind::exclusive_scan:
      return exclusive_scan(input, output, reduction_);
    case Kind::broadcast:
      return in_place ? broadcast(output, root) : broadcast(input, output, root);
    case Kind::all_gather:
      return all_gather(input, output);
    case Kind::gather:
      return gather(input, output, root);
    case Kind::scatter:
      return scatter(input, output, root);
    case Kind::all_to_all:
      return all_to_all(input, output);
    case Kind::send:
      if (rank == 0) send(input, 1);
      if (rank == 1) recv(output, 0);
      return;
    case Kind::ring:
      send(input, (rank + 1) % ranks);
      return recv(output, (rank + ranks - 1) % ranks);
    default:
      return barrier();
  }
}

void StepCalls::add_uneven(Kind kind, Buffer input, Buffer output, Blocks blocks) {
  switch (kind) {
    case Kind::reduce_scatter:
      return reduce_scatter(input, blocks, output, reduction_);
    case Kind::all_gather:
      return all_gather(input, output, blocks);
    case Kind::gather:
      return gather(input, output, blocks, root);
    case Kind::scatter:
      return scatter(input, blocks, output, root);
    default:
      return all_to_all(input, blocks, output, blocks);
  }
}

}  // namespace unisono::bench
