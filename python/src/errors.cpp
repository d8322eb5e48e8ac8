#include "errors.hpp"

#include <cstring>
#include <string_view>

#include "bindings.hpp"
#include "unisono/error.hpp"

namespace unisono::python {
namespace {

nb::object make(const char* type, const std::exception& error) {
  // A peer's reason may have been cut in the middle of a character.
  const nb::object message = nb::steal(PyUnicode_DecodeUTF8(
      error.what(), static_cast<Py_ssize_t>(std::strlen(error.what())), "replace"));
  return error_type(type)(message);
}

nb::object make_with_rank(const char* type, const PeerError& error) {
  nb::object exception = make(type, error);
  exception.attr("rank") = error.rank();
  return exception;
}

void set_error(nb::handle exception) { PyErr_SetObject(exception.type().ptr(), exception.ptr()); }

}  // namespace

nb::object error_type(const char* name) {
  return nb::module_::import_("unisono._errors").attr(name);
}

nb::object to_python(const std::exception_ptr& error) {
  try {
    std::rethrow_exception(error);
  } catch (const InvalidArgument& e) {
    return make("InvalidArgument", e);
  } catch (const MismatchError& e) {
    return make("MismatchError", e);
  } catch (const TimeoutError& e) {
    return make_with_rank("TimeoutError", e);
  } catch (const PeerError& e) {
    return make_with_rank("PeerError", e);
  } catch (const AbortedError& e) {
    return make("AbortedError", e);
  } catch (const DeviceError& e) {
    return make("DeviceError", e);
  } catch (const OutOfMemory& e) {
    return make("OutOfMemory", e);
  } catch (const nb::python_error& e) {
    return nb::borrow(e.value());
  } catch (const std::exception& e) {
    return make("Error", e);
  }
}

void throw_in_python(nb::handle exception) {
  set_error(exception);
  nb::raise_python_error();
}

std::string message_of(nb::handle exception) {
  const nb::bytes text(nb::str(exception).attr("encode")("utf-8", "replace"));
  const std::string_view message = text.c_str();
  return std::string(message.substr(0, message.find('\n')));
}

std::string summary_of(nb::handle exception) {
  const std::string message = message_of(exception);
  return type_name_of(exception) + (message.empty() ? "" : ": ") + message;
}

std::string type_name_of(nb::handle object) { return nb::inst_name(object).c_str(); }

void bind_errors() {
  nb::register_exception_translator([](const std::exception_ptr& error, void* /*payload*/) {
    try {
      std::rethrow_exception(error);
    } catch (const Error&) {
      set_error(to_python(error));
    }
  });
}

}  // namespace unisono::python
