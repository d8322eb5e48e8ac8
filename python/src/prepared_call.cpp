#include "prepared_call.hpp"

#include "arguments.hpp"
#include "stream.hpp"
#include "unisono/error.hpp"

namespace unisono::python {
namespace {

bool given(nb::handle argument) { return argument.is_valid() && !argument.is_none(); }

const char* peer_name(CallKind kind) {
  if (is_collective(kind)) return "root";
  return kind == CallKind::send ? "destination" : "source";
}

bool flows_from_root(CallKind kind) {
  return kind == CallKind::broadcast || kind == CallKind::scatter;
}

Access access_in_place(CallKind kind, bool is_root) {
  const bool only_gives = is_root ? flows_from_root(kind) : kind == CallKind::reduce;
  return only_gives ? Access::read : Access::write;
}

}  // namespace

PreparedCall::PreparedCall(const RawCall& raw, int rank) {
  call_.kind = raw.kind;
  if (raw.peer) call_.peer = to_integer<int>(raw.peer, peer_name(raw.kind));
  if (raw.tag) call_.tag = to_integer<std::int64_t>(raw.tag, "tag");
  if (raw.parts) read_parts(raw);
  if (raw.array) {
    read_arrays(raw, rank);
    read_blocks(raw);
    if (raw.op) call_.reduction = op_.read(raw.op, raw.array, array_->buffer());
  }
}

void PreparedCall::read_arrays(const RawCall& raw, int rank) {
  const std::optional<StreamView> stream = to_stream(raw.stream);
  const auto read_array = [&](Access access) {
    return array_.emplace(raw.array, "array", access, stream).buffer();
  };
  const bool is_root = rank == call_.peer;
  if (raw.kind == CallKind::send || (raw.kind == CallKind::gather && !is_root)) {
    call_.input = read_array(Access::read);
  } else if (raw.kind == CallKind::recv) {
    call_.output = read_array(Access::write);
  } else if (given(raw.out)) {
    const bool needs_input = is_root || !flows_from_root(raw.kind);
    if (needs_input || given(raw.array)) call_.input = read_array(Access::read);
    call_.output = out_.emplace(raw.out, "out", Access::write, stream).buffer();
  } else {
    call_.in_place = true;
    call_.output = read_array(access_in_place(raw.kind, is_root));
  }
}

void PreparedCall::read_parts(const RawCall& raw) {
  const nb::list arrays = to_list(raw.parts, "arrays");
  if (arrays.empty()) throw InvalidArgument("arrays is empty");
  const nb::list streams = given(raw.stream) ? to_list(raw.stream, "streams") : nb::list();
  if (given(raw.stream) && streams.size() != arrays.size()) {
    throw InvalidArgument("streams must have one entry for each array");
  }
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    const auto stream = streams.empty() ? std::nullopt : to_stream(streams[i]);
    part_arrays_.emplace_front(arrays[i], item_name("arrays", i), Access::write, stream);
    parts_.push_back(part_arrays_.front().buffer());
  }
  call_.in_place = true;
  call_.parts = parts_;
  call_.reduction = op_.read(raw.op, arrays[0], parts_.front());
}

void PreparedCall::read_blocks(const RawCall& raw) {
  auto* storage = block_sizes_.data();
  const auto read = [&](nb::handle counts, nb::handle offsets, const std::string& prefix) {
    if (!given(counts)) throw InvalidArgument(prefix + "offsets needs " + prefix + "counts");
    call_.uneven = true;
    const auto& block_counts = *storage++ = to_integers<std::size_t>(counts, prefix + "counts");
    const auto& block_offsets = *storage++ = to_integers<std::size_t>(offsets, prefix + "offsets");
    return Blocks(block_counts, block_offsets);
  };
  const bool has_both = raw.kind == CallKind::all_to_all;
  if (given(raw.input_counts) || given(raw.input_offsets)) {
    call_.input_blocks = read(raw.input_counts, raw.input_offsets, "");
  }
  if (given(raw.output_counts) || given(raw.output_offsets)) {
    call_.output_blocks = read(raw.output_counts, raw.output_offsets, has_both ? "out_" : "");
  }
  if (has_both && given(raw.input_counts) != given(raw.output_counts)) {
    throw InvalidArgument("an uneven all_to_all needs both counts and out_counts");
  }
}

}  // namespace unisono::python
