#include "engines/cuda/relay.hpp"

#include <set>

#include "engines/cuda/flags.hpp"

namespace unisono::cuda {
namespace {

/// Whether storing the running result in the element type after each rank loses nothing.
bool keeps_its_bits(const core::Signature& signature) {
  const bool is_narrow =
      signature.type >= DataType::float8_e4m3 && signature.type <= DataType::bfloat16;
  if (signature.op == Op::sum || signature.op == Op::product) return !is_narrow;
  return signature.op != Op::average && signature.op != Op::scaled_sum;
}

bool has_process_for_each_rank(const bootstrap::Team& team) {
  std::set<std::uint32_t> processes;
  for (int rank = 0; rank < team.size(); ++rank) processes.insert(team.process_of(rank));
  return std::ssize(processes) == team.size();
}

}  // namespace

Relay::Relay(const bootstrap::Team& team)
    : team_(team), part_bytes_(capped_width(team, staging_bytes)) {}

std::size_t Relay::pools_for(std::size_t bytes) const {
  const std::size_t pool_bytes = part_bytes_ * team_.size();
  return (bytes + pool_bytes - 1) / pool_bytes;
}

bool Relay::suits(std::span<const core::Agreed> calls, const Rounds& rounds) const {
  const core::Agreed& call = calls[0];
  if (calls.size() > 1 || call.parts() > 1 || !call.plan().folds() ||
      !call.plan().has_one_result() || !rounds.stages_anything()) {
    return false;
  }
  const std::size_t bytes = call.signature().block_bytes();
  const auto size = static_cast<std::size_t>(team_.size());
  return pools_for(bytes) * (2 * size - 1) < rounds.rounds_for(bytes) * size &&
         keeps_its_bits(call.signature()) && has_process_for_each_rank(team_);
}

void Relay::start(const core::Agreed& call) {
  call_ = &call;
  pool.clear();
  round_ = 0;
  // The last round has no steps: it keeps each rank's part from reuse until all have read it.
  last_round_ = pools_for(call.signature().block_bytes()) * team_.size() + 1;
}

template <class Visit>
void Relay::for_each_part(Visit visit) const {
  const core::Block whole{0, call_->signature().block_bytes()};
  const std::size_t first_part = (round_ - 1) / pool.size() * pool.size();
  for (std::size_t part = 0; part < pool.size(); ++part) {
    const core::Block range = whole.window((first_part + part) * part_bytes_, part_bytes_);
    if (range.bytes != 0) visit(pool[part], range);
  }
}

void Relay::add_copies_out(reduce::StepList& steps) const {
  const core::Task& task = call_->task();
  if (turn() != team_.size() - 1 || task.output_bytes == 0) return;
  for_each_part([&](std::byte* part, core::Block range) {
    steps.add_copy(task.output + range.offset, part, range.bytes);
  });
}

void Relay::add_main_steps(reduce::StepList& steps) const {
  const core::Task& task = call_->task();
  const int rank = team_.rank();
  if (rank == Flags::leader) add_copies_out(steps);
  if (turn() != rank) return;
  for_each_part([&](std::byte* part, core::Block range) {
    if (rank == 0) return steps.add_copy(part, task.input + range.offset, range.bytes);
    steps.begin(reduce::StepKind::fold, range.bytes, task.signature.type, task.signature.op);
    steps.add_source(part);
    steps.add_source(task.input + range.offset);
    steps.add_destination(part);
    if (rank == team_.size() - 1 && task.output_bytes != 0) {
      steps.add_destination(task.output + range.offset);
    }
  });
}

void Relay::add_collecting_steps(reduce::StepList& steps) const {
  if (team_.rank() != team_.size() - 1) add_copies_out(steps);
}

}  // namespace unisono::cuda
