#include "errors.hpp"

#include <cstring>
#include <string_view>

#include "bindings.hpp"
#include "unisono/error.hpp"

namespace unisono::python {
namespace {

nb::object make(const char* type, const Error& error) {
  // A peer's reason may have been cut in the middle of a character.
  const nb::object message = nb::steal(PyUnicode_DecodeUTF8(
      error.what(), static_cast<Py_ssize_t>(std::strlen(error.what())), "replace"));
  return nb::module_::import_("unisono._errors").attr(type)(message);
}

nb::object make_with_rank(const char* type, const PeerError& error) {
  nb::object exception = make(type, error);
  exception.attr("rank") = error.rank();
  return exception;
}

}  // namespace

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
  } catch (const Error& e) {
    return make("Error", e);
  }
}

std::string summary_of(nb::handle exception) {
  const nb::bytes text(nb::str(exception).attr("encode")("utf-8", "replace"));
  const std::string_view message = text.c_str();
  std::string summary = type_name_of(exception);
  if (!message.empty()) summary.append(": ").append(message.substr(0, message.find('\n')));
  return summary;
}

std::string type_name_of(nb::handle object) { return nb::inst_name(object).c_str(); }

void bind_errors() {
  nb::register_exception_translator([](const std::exception_ptr& error, void* /*payload*/) {
    const nb::object exception = to_python(error);
    PyErr_SetObject(exception.type().ptr(), exception.ptr());
  });
}

}  // namespace unisono::python
