#pragma once

#include <nanobind/nanobind.h>

namespace unisono::python {

namespace nb = nanobind;

/// Each adds one part of the API to the module.
void bind_errors();

}  // namespace unisono::python
