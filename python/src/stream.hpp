#pragma once

#include <nanobind/nanobind.h>

#include <optional>

#include "unisono/device.hpp"

namespace unisono::python {

namespace nb = nanobind;

/// Reads a cudaStream_t as an integer, or a stream of torch, CuPy or cuda.core. None is nothing.
std::optional<StreamView> to_stream(nb::handle stream);

}  // namespace unisono::python
