#pragma once

#include <nanobind/nanobind.h>

#include <exception>
#include <string>

namespace unisono::python {

namespace nb = nanobind;

/// The Python exception for one of the library's. Any other is thrown again.
nb::object to_python(const std::exception_ptr& error);

/// "ValueError: why", with the first line of the message and no traceback.
std::string summary_of(nb::handle exception);

/// The name of the object's type, for messages.
std::string type_name_of(nb::handle object);

}  // namespace unisono::python
