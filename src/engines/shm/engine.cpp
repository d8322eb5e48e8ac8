#include "engines/shm/engine.hpp"

#include "engines/shm/own_memory.hpp"

namespace unisono::shm {
namespace {

/// Up to here a copy costs less than the second round of flags that reading in place needs.
constexpr std::size_t min_direct_bytes = 2048;

/// What a rank may post: about what stays in the first-level cache beside the user's buffers.
constexpr std::size_t max_eager_bytes = 16384;

/// Where all ranks need the one result, posting makes each read all inputs and not just a slice.
std::size_t eager_limit(const core::Plan& plan) {
  const int peers = plan.size() - 1;
  return plan.folds() && plan.has_one_result() && peers > 1 ? max_eager_bytes / peers
                                                            : max_eager_bytes;
}

}  // namespace

bool Engine::describe(const core::Task& task, core::Entry& entry,
                      core::RecordWriter& writer) const {
  const core::Plan plan = task.signature.plan(size_);
  bool is_direct = false;
  if (std::max(task.input_bytes, task.output_bytes) > min_direct_bytes ||
      task.signature.op == Op::scaled_sum) {
    core::Details details{.scale = task.scale};
    if (task.input_bytes > min_direct_bytes && !(task.in_place && plan.clobbers_in_place())) {
      details.input = memory_.expose(task.input, task.input_bytes);
    }
    if (task.output_bytes > min_direct_bytes && plan.has_one_result()) {
      details.output =
          task.in_place ? details.input : memory_.expose(task.output, task.output_bytes);
    }
    is_direct = details.input.is_direct();
    if (is_direct || details.output.is_direct() || task.signature.op == Op::scaled_sum) {
      entry.details_at = writer.append(&details);
    }
  }
  if (is_direct) return false;
  if (task.input_bytes > eager_limit(plan) || !writer.has_room_for_payload(task.input_bytes)) {
    return true;
  }

  entry.is_eager = true;
  // If a peer is not eager, any rank may be given a slice of the one result.
  const core::Ranks readers =
      plan.has_one_result() ? core::Ranks{0, size_} : plan.destinations_of(rank_);
  if (task.input_bytes != 0 && readers.has_other_than(rank_)) {
    entry.payload_at = writer.claim_payload(task.input_bytes);
    std::byte* payload = writer.at(entry.payload_at);
    // The block that a rank sends to itself does not travel.
    const core::Block own = plan.splits_input() && task.table.empty()
                                ? task.layout(plan).sent_to(rank_)
                                : core::Block{task.input_bytes, 0};
    const std::size_t rest = own.offset + own.bytes;
    copy_own(task, payload, task.input, own.offset);
    copy_own(task, payload + rest, task.input + rest, task.input_bytes - rest);
  }
  return false;
}

void Engine::run_eager(const core::Agreed& call) {
  const core::Ranks sources = call.plan().sources_of(rank_);
  const core::Task& task = call.task();
  const core::Layout own = task.layout(call.plan());
  const auto block_from = [&](int source, int part) {
    if (source == rank_) return call.task(part).input + own.sent_to(rank_).offset;
    return call.payload(source, part) + call.layout(source).sent_to(rank_).offset;
  };

  if (!call.plan().folds()) {
    for (const int source : sources.each()) {
      const core::Block block = own.received_from(source);
      copy_own(task, task.output + block.offset, block_from(source, 0), block.bytes);
    }
  } else if (!sources.empty()) {
    for (const int source : sources.each()) {
      for (int part = 0; part < call.parts(); ++part) folder_.add_source(block_from(source, part));
    }
    for (int part = 0; part < call.parts(); ++part) folder_.add_destination(call.task(part).output);
    folder_.run(call, sources, task.output_bytes);
  }
}

}  // namespace unisono::shm
