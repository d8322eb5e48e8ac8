#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include "unisono/buffer.hpp"
#include "unisono/device.hpp"
#include "unisono/export.hpp"
#include "unisono/generator_state.hpp"

namespace unisono {

class Draws;  // In unisono/draws.hpp.

namespace random {
class Cursor;
}

/// Says that a buffer is the part of a larger tensor that starts at element `first`.
struct Shard {
  std::uint64_t first = 0;
  std::uint64_t total = 0;  ///< Elements in the whole tensor; the generator advances by this.
};

/// Fills host and GPU buffers from Philox4x32-10. Element i of a fill depends only on the seed, the
/// stream and its position, offset + i. Any thread may call.
///
/// A GPU fill is queued on the buffer's stream. Once a CUDA graph has captured one, the state lives
/// on that GPU and every replay advances it; from then on, reading or setting the state, or filling
/// memory elsewhere, first waits for the fills and replays that were queued.
class UNISONO_API Generator {
 public:
  /// Give each rank the same seed and its own `stream`. With a GPU as `device`, the memory that
  /// graphs need is allocated there now; otherwise, by the first capture.
  explicit Generator(std::uint64_t seed, std::uint64_t stream = 0, Device device = Device::cpu());
  Generator(Generator&& other) noexcept;
  Generator& operator=(Generator&& other) noexcept;
  ~Generator();

  /// Every bit of an integer type. As uint32 they are those of cuRAND's Philox.
  void bits(Buffer out, std::optional<Shard> shard = {});
  /// Integers in [low, high), which must fit the buffer's type.
  void integers(Buffer out, std::int64_t low, std::int64_t high, std::optional<Shard> shard = {});
  /// Floats that are in [low, high) after rounding to the buffer's type.
  void uniform(Buffer out, double low = 0, double high = 1, std::optional<Shard> shard = {});
  void normal(Buffer out, double mean = 0, double stddev = 1, std::optional<Shard> shard = {});
  /// One with the given probability, else zero, as bool, integer or float.
  void bernoulli(Buffer out, double probability = 0.5, std::optional<Shard> shard = {});

  /// In elements: each takes one position, whatever its type and distribution.
  [[nodiscard]] std::uint64_t offset() const { return state().offset; }
  [[nodiscard]] GeneratorState state() const;
  /// Both act at once, also on graphs captured earlier; a graph does not capture them.
  void set_offset(std::uint64_t offset);
  void set_state(const GeneratorState& state);

  /// Where the memory for graphs is; the CPU while there is none.
  [[nodiscard]] Device device() const;

 protected:
  [[nodiscard]] random::Cursor& cursor() const;

 private:
  std::unique_ptr<random::Cursor> cursor_;
};

/// A generator of one device that also serves the threads of your own kernels and loops.
class UNISONO_API ParallelGenerator : public Generator {
 public:
  ParallelGenerator(std::uint64_t seed, std::uint64_t stream, Device device);

  /// Takes the next `count` positions, and calls `launch` with the generator's device current.
  /// That must queue on `stream` all kernels that read the draws, and may not use the generator.
  /// For the CPU `stream` is ignored, and any host thread may read the draws.
  void draw(std::uint64_t count, StreamView stream,
            const std::function<void(const Draws&)>& launch);

 private:
  Device device_;
};

}  // namespace unisono
