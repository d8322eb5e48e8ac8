#pragma once

#include <memory>

#include "array.hpp"
#include "unisono/reduction.hpp"

namespace unisono::python {

/// The `op` argument of one call, with all that it must keep alive.
class Operator {
 public:
  /// Reads a name, a ScaledSum or a callable. `array` is the call's, and `buffer` its view.
  Reduction read(nb::handle op, nb::handle array, const Buffer& buffer);

  [[nodiscard]] bool calls_python() const { return function_.is_valid(); }
  /// The first exception that the callable raised; it was not called again.
  [[nodiscard]] const nb::object& failure() const { return failure_; }

 private:
  Reduction read_scale(nb::handle scale, const Buffer& buffer);
  void combine(void* accumulator, const void* next, std::size_t count) const;

  std::unique_ptr<Array> gpu_scale_;
  nb::object function_;
  nb::object from_bytes_;
  DataType type_ = DataType::opaque;
  std::size_t element_size_ = 0;
  mutable nb::object failure_;
};

}  // namespace unisono::python
