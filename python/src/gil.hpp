#pragma once

#include <nanobind/nanobind.h>

#include <exception>

namespace unisono::python {

namespace detail {

void release_gil();
/// Raises what a signal handler raised meanwhile, else `failure` if there is one.
void regain_gil(const std::exception_ptr& failure);

}  // namespace detail

/// Runs `action` with the GIL released. All that may wait, or take a lock of the library, goes
/// through here.
template <class Action>
void without_gil(const Action& action) {
  std::exception_ptr failure;
  detail::release_gil();
  try {
    action();
  } catch (...) {
    failure = std::current_exception();
  }
  detail::regain_gil(failure);
}

/// The same for destructors: an error is reported through sys.unraisablehook.
template <class Action>
void clean_up_without_gil(const Action& action) noexcept {
  const nanobind::error_scope keep_pending_error;
  try {
    without_gil(action);
  } catch (nanobind::python_error& error) {
    error.discard_as_unraisable("unisono");
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
    PyErr_WriteUnraisable(nullptr);
  }
}

/// Settings::check_interrupt: inside `without_gil`, runs signal handlers and throws if one raises.
void check_signals();

}  // namespace unisono::python
