#pragma once

#include <nanobind/nanobind.h>

#include <exception>
#include <string>

namespace unisono::python {

namespace nb = nanobind;

/// The class of that name in unisono._errors.
nb::object error_type(const char* name);

/// The Python exception for any C++ one.
nb::object to_python(const std::exception_ptr& error);

[[noreturn]] void throw_in_python(nb::handle exception);

/// The first line of the exception's message.
std::string message_of(nb::handle exception);

/// The same after the type's name: "ValueError: why".
std::string summary_of(nb::handle exception);

/// The name of the object's type, for messages.
std::string type_name_of(nb::handle object);

}  // namespace unisono::python
