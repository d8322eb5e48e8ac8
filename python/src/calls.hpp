#pragma once

#include "prepared_call.hpp"

namespace unisono::python {

/// Every operation by name. As in C++, the subclass decides what a call does and returns.
class CallTarget {
 public:
  virtual ~CallTarget() = default;
  virtual nb::object submit(const RawCall& raw) = 0;
};

}  // namespace unisono::python
