#include "device/random/gpu_state.hpp"

#include <mutex>
#include <span>

#include "device/random/gpu_kernels.hpp"
#include "device/runtime.hpp"

namespace unisono::random {
namespace {

/// Nothing says when a capture ends, so only the latest are remembered.
constexpr std::size_t remembered_captures = 64;

/// A graph may be launched after its generator has gone, as a garbage collector pleases.
void keep_until_exit(DeviceMemory memory, Event event) {
  struct Kept {
    std::mutex mutex;
    std::deque<std::pair<DeviceMemory, Event>> states;
  };
  static auto* const kept = new Kept;
  const std::lock_guard lock(kept->mutex);
  kept->states.emplace_back(std::move(memory), std::move(event));
}

}  // namespace

GpuState::GpuState(Device device)
    : memory_(device, sizeof(GeneratorState)), copies_(device), last_use_(device) {
  last_use_.record(copies_);
}

GpuState::~GpuState() {
  if (!last_use_by_capture_.empty()) keep_until_exit(std::move(memory_), std::move(last_use_));
}

GeneratorState GpuState::read() const {
  GeneratorState state;
  last_use_.synchronize();
  memory_.copy_to_host(std::span(&state, 1), 0, copies_);
  return state;
}

void GpuState::write(const GeneratorState& state) {
  last_use_.synchronize();
  memory_.copy_from_host(std::span(&state, 1), 0, copies_);
}

void GpuState::begin_use(StreamView stream, std::uint64_t capture) {
  if (const Event* const earlier = last_use_in(capture)) return earlier->block(stream);
  device::runtime().wait(stream, last_use_.handle(), device::EventScope::external);
  if (capture == 0) return;
  last_use_by_capture_.emplace_front(capture, Event(device()));
  if (last_use_by_capture_.size() > remembered_captures) last_use_by_capture_.pop_back();
}

void GpuState::end_use(StreamView stream, std::uint64_t capture, std::uint64_t count) {
  gpu_kernels().advance(address(), count, stream);
  device::runtime().record(last_use_.handle(), stream, device::EventScope::external);
  if (Event* const in_graph = last_use_in(capture)) in_graph->record(stream);
}

Event* GpuState::last_use_in(std::uint64_t capture) {
  for (auto& [id, event] : last_use_by_capture_) {
    if (id == capture) return &event;
  }
  return nullptr;
}

}  // namespace unisono::random
