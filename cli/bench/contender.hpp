#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "bench/case.hpp"
#include "bench/shape.hpp"
#include "unisono/device.hpp"

namespace unisono::bench {

/// The buffers of one call, or of one part of it. In place they overlap as `Shape` says.
struct Slot {
  std::byte* input = nullptr;
  std::byte* output = nullptr;
};

/// Makes that many steps of a case.
using Steps = std::function<void(std::size_t)>;

/// One rank of a library under measurement. The defaults serve host memory.
class Contender {
 public:
  virtual ~Contender() = default;

  /// The library and its version.
  [[nodiscard]] virtual std::string name() const = 0;
  [[nodiscard]] virtual int rank() const = 0;
  [[nodiscard]] virtual int size() const = 0;
  [[nodiscard]] virtual Device device() const { return Device::cpu(); }

  /// Replaces each value by its maximum over the ranks.
  virtual void maximum(std::span<std::int64_t> values) = 0;

  /// `slots` has the parts of the first call, then those of the second, and so on. All arguments
  /// outlive the result. Throws InvalidArgument if the library cannot run the case.
  virtual Steps prepare(const Case& settled, const Shape& shape, std::span<const Slot> slots) = 0;

  virtual std::shared_ptr<void> allocate(Memory memory, std::size_t bytes);
  /// Copies between any two of host memory and what `allocate` gave, in order with the steps.
  virtual void copy(void* destination, const void* source, std::size_t bytes);
  /// Returns when all steps and copies have finished.
  virtual void finish() {}
};

}  // namespace unisono::bench
