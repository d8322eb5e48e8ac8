#include <nanobind/stl/string_view.h>

#include "bindings.hpp"
#include "unisono/version.hpp"

NB_MODULE(_core, module) {  // NOLINT(performance-unnecessary-value-param)
  using namespace unisono::python;
  // The arrays of work that is unfinished at exit stay alive on purpose.
  nb::set_leak_warnings(false);
  module.attr("__version__") = unisono::version();
  bind_errors();
}
