#pragma once

#include <atomic>
#include <optional>
#include <vector>

#include "support/simulated/address_space.hpp"
#include "support/simulated/scheduler.hpp"
#include "support/simulated/streams.hpp"

namespace unisono::testing::simulated {

/// The simulated GPUs as one process sees them. The library reaches them through SimulatedRuntime,
/// and a test through TestGpu.
class Machine {
 public:
  explicit Machine(const SimulatedGpuOptions& settings)
      : options(settings), contexts_(settings.devices) {}

  /// Whether a parent process had used it before the fork.
  [[nodiscard]] bool inherited() const;
  /// As cuInit: every call that would need the driver makes it first.
  Machine& start();

  /// The calling thread's. Making a device current gives it a context.
  std::optional<int> current_device();
  void set_current_device(std::optional<int> device);
  bool has_context(int device);
  void check_index(int device);

  /// As in CUDA, one that touches pageable memory may wait for the stream: here it always does.
  void copy(void* destination, const void* source, std::size_t bytes, StreamName stream);
  /// Waits for the memory's device first, as CUDA may.
  void free(void* address);

  const SimulatedGpuOptions options;
  MisuseLog log;
  AddressSpace memory{options, log};
  Scheduler scheduler{!options.independent_streams, log};
  Streams streams{scheduler, log};

 private:
  static inline std::atomic<int> machines_made = 0;
  const int id_ = ++machines_made;
  std::atomic<int> started_in_ = 0;  // A fork generation.
  std::vector<std::atomic<bool>> contexts_;
};

}  // namespace unisono::testing::simulated
