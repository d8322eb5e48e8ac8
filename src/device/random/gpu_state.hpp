#pragma once

#include <cstdint>
#include <deque>
#include <utility>

#include "unisono/device_memory.hpp"
#include "unisono/event.hpp"
#include "unisono/generator_state.hpp"
#include "unisono/stream.hpp"

namespace unisono::random {

/// A generator's state in GPU memory, where replays of a graph can advance it. Its uses, eager or
/// replayed and on any stream, run in the order in which they were queued.
class GpuState {
 public:
  explicit GpuState(Device device);
  GpuState(const GpuState&) = delete;
  GpuState& operator=(const GpuState&) = delete;
  ~GpuState();

  [[nodiscard]] Device device() const { return memory_.device(); }
  [[nodiscard]] GeneratorState* address() const { return memory_.span<GeneratorState>().data(); }

  /// Both wait for all uses so far.
  [[nodiscard]] GeneratorState read() const;
  void write(const GeneratorState& state);

  /// These go round the kernels that read the state, with its device current. `capture` is that of
  /// the stream, or 0.
  void begin_use(StreamView stream, std::uint64_t capture);
  void end_use(StreamView stream, std::uint64_t capture, std::uint64_t count);

 private:
  Event* last_use_in(std::uint64_t capture);

  DeviceMemory memory_;
  Stream copies_;
  Event last_use_;  // Graphs wait for it and record it too.
  std::deque<std::pair<std::uint64_t, Event>> last_use_by_capture_;
};

}  // namespace unisono::random
