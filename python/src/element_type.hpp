#pragma once

#include <nanobind/ndarray.h>

#include <cstddef>
#include <string_view>

#include "unisono/data_type.hpp"

namespace unisono::python {

/// The type of a buffer-protocol format. Throws for swapped bytes and for Python objects.
DataType type_from_format(std::string_view format, std::size_t item_size);

/// Throws for elements that are not whole bytes.
DataType type_from_dlpack(nanobind::dlpack::dtype dtype);

/// The type of a NumPy dtype that has no format, such as those of ml_dtypes and datetime64.
DataType type_from_numpy(nanobind::handle dtype);

}  // namespace unisono::python
