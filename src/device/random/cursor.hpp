#pragma once

#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>

#include "device/random/gpu_state.hpp"
#include "unisono/draws.hpp"

namespace unisono::random {

/// A generator's place in its stream. It stays on the host, and reaches kernels as a parameter,
/// until a graph captures a use. From then on it lives on that GPU. Any thread may call.
class Cursor {
 public:
  using Use = std::function<void(const Draws&)>;

  Cursor(const GeneratorState& state, Device device);

  /// Moves past the whole of `shard`, and calls `use` for `count` of its positions with `device`
  /// current.
  void take(Shard shard, std::uint64_t count, Device device, StreamView stream, const Use& use);

  GeneratorState state();
  void set_state(const GeneratorState& state);
  void set_offset(std::uint64_t offset);
  Device device();

 private:
  std::unique_lock<std::recursive_mutex> lock();
  [[nodiscard]] GeneratorState load() const;
  void store(const GeneratorState& state);
  void move_to_gpu(Device device);
  void use_on_gpu(const Draws& draws, std::uint64_t total, StreamView stream, std::uint64_t capture,
                  const Use& use);

  std::recursive_mutex mutex_;  // So that a call from inside a use is an error, not a deadlock.
  GeneratorState on_host_;
  std::optional<GpuState> gpu_;
  bool on_gpu_ = false;
  bool in_use_ = false;
};

}  // namespace unisono::random
