#include "engines/cuda/rounds.hpp"

#include "engines/cuda/flags.hpp"

namespace unisono::cuda {
namespace {

std::size_t round_down(std::size_t bytes) { return bytes / lane_alignment * lane_alignment; }

}  // namespace

std::size_t capped_width(const bootstrap::Team& team, std::size_t width) {
  const std::size_t cap = team.piece_bytes();
  return cap == 0 || cap >= width ? width
                                  : std::min(width, bootstrap::round_up(cap, lane_alignment));
}

Rounds::Rounds(const bootstrap::Team& team, std::size_t host_bytes)
    : team_(team),
      capacity_{staging_bytes, round_down(staging_bytes / std::max(team.size() - 1, 1)),
                host_bytes} {}

Rounds::Need Rounds::need_of(const core::Agreed& call) const {
  Need need{&call, call.longest_block(), 0, 0};
  const core::Plan& plan = call.plan();
  for (const int rank : call.everyone().each()) {
    if (team_.share_process(rank, Flags::leader)) continue;
    for (int part = 0; part < call.parts(); ++part) {
      const core::Details& details = call.details(rank, part);
      if (!details.input.is_direct() || !details.output.is_direct()) {
        need.lanes = plan.splits_input() || plan.splits_output() ? plan.size() : call.parts();
      }
      if (details.has_gpu_scale) need.scale_bytes = lane_alignment;
    }
  }
  return need;
}

void Rounds::start(std::span<const core::Agreed> calls) {
  needs_.clear();
  for (const core::Agreed& call : calls) needs_.push_back(need_of(call));
  next_ = from_ = 0;
}

bool Rounds::stages_anything() const {
  return std::ranges::any_of(needs_, [](const Need& need) { return need.lanes != 0; });
}

std::size_t Rounds::rounds_for(std::size_t bytes) const {
  const std::size_t width = capped_width(team_, staging_bytes) + capped_width(team_, loan_bytes());
  return (bytes + width - 1) / width;
}

bool Rounds::rest_fits_host() const {
  std::size_t total = 0;
  for (std::size_t i = next_; i < needs_.size(); ++i) {
    const Need& need = needs_[i];
    const std::size_t left = need.bytes - (i == next_ ? from_ : 0);
    // Every thread of the kernel reads a scale, which would be slow from host memory.
    if (need.scale_bytes != 0) return false;
    total += need.lanes * bootstrap::round_up(left, lane_alignment);
    if (total > capacity_[index(Segment::host)]) return false;
  }
  return true;
}

void Rounds::fill(Segment segment) {
  std::size_t& used = used_[index(segment)];
  while (!is_finished()) {
    const Need& need = needs_[next_];
    const std::size_t room = capacity_[index(segment)] - used;
    Window window{need.call, from_, need.bytes - from_,     need.lanes + need.scale_bytes != 0,
                  segment,   used,  used + need.scale_bytes};
    if (room < need.scale_bytes + need.lanes * lane_alignment) return;
    if (need.lanes != 0) {
      window.width = capped_width(
          team_, std::min(window.width, round_down((room - need.scale_bytes) / need.lanes)));
      window.lane_bytes = bootstrap::round_up(window.width, lane_alignment);
    }
    used += need.scale_bytes + need.lanes * window.lane_bytes;
    windows_.push_back(window);
    from_ += window.width;
    if (from_ < need.bytes) return;
    ++next_;
    from_ = 0;
  }
}

std::span<const Window> Rounds::next() {
  windows_.clear();
  used_ = {};
  for (const Segment segment : {Segment::own, Segment::loan}) {
    if (rest_fits_host()) break;
    fill(segment);
  }
  if (rest_fits_host()) fill(Segment::host);
  return windows_;
}

}  // namespace unisono::cuda
