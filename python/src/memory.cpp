#include <nanobind/ndarray.h>

#include <map>

#include "bindings.hpp"
#include "communicator.hpp"
#include "gil.hpp"
#include "unisono/error.hpp"
#include "unisono/registration.hpp"

namespace unisono::python {
namespace {

using namespace nb::literals;
using Bytes = Allocation<std::uint8_t>;

nb::ndarray<nb::array_api, std::uint8_t> allocate_bytes(PyCommunicator& self, std::size_t size,
                                                        int gpu) {
  const Device device = Device::cuda(gpu);
  auto bytes = std::make_unique<Bytes>();
  without_gil([&] { *bytes = self.native().allocate<std::uint8_t>(size, device); });
  std::uint8_t* data = bytes->data();
  const nb::capsule owner(bytes.release(), [](void* unused) noexcept {
    clean_up_without_gil([unused] { delete static_cast<Bytes*>(unused); });
  });
  return {data,
          {size},
          owner,
          {},
          nb::dtype<std::uint8_t>(),
          device.is_cpu() ? nb::device::cpu::value : nb::device::cuda::value,
          std::max(gpu, 0)};
}

/// Memory must not be freed while it is registered, so the arrays are held here, past exit.
std::multimap<const void*, std::unique_ptr<Array>>& registered() {
  static auto& arrays = *new std::multimap<const void*, std::unique_ptr<Array>>;
  return arrays;
}

std::unique_ptr<Array> gpu_array(nb::handle object) {
  auto array = std::make_unique<Array>(object, "array", Access::read);
  if (!array->buffer().gpu) {
    throw InvalidArgument(
        "array is in host memory; Communicator.allocate gives shared host arrays");
  }
  return array;
}

bool register_array(nb::handle object) {
  auto array = gpu_array(object);
  const Buffer buffer = array->buffer();
  bool shareable = false;
  without_gil([&] { shareable = register_gpu_memory(buffer.data, buffer.size_bytes()); });
  if (shareable) registered().emplace(buffer.data, std::move(array));
  return shareable;
}

bool deregister_array(nb::handle object) {
  const auto array = gpu_array(object);
  bool found = false;
  without_gil([&] { found = deregister_gpu_memory(array->buffer().data); });
  if (found) registered().extract(array->buffer().data);
  return found;
}

}  // namespace

void bind_memory(nb::module_& module) {
  nb::borrow<nb::class_<PyCommunicator>>(nb::type<PyCommunicator>())
      .def("_allocate_bytes", allocate_bytes)
      .def(
          "allocate",
          [](nb::handle self, nb::handle shape, nb::handle dtype, nb::handle device) {
            return nb::module_::import_("unisono._arrays")
                .attr("allocate")(self, shape, dtype, device);
          },
          "shape"_a, "dtype"_a = nb::none(), "device"_a = "cpu",
          "An array that peers map, of the framework that `dtype` is from. Not a collective.");
  module
      .def("register_gpu_memory", register_array, "array"_a,
           "Lets peers map the array, and keeps it alive. False if CUDA cannot share it.")
      .def("deregister_gpu_memory", deregister_array, "array"_a,
           "Undoes a registration, once its calls have finished. False if there is none.")
      .def("gpu_count", gpu_count, "How many GPUs this process can use.")
      .def(
          "_gpu_of",
          [](nb::handle array, const char* name) {
            return Array(array, name, Access::read).device().index();
          },
          "array"_a.none(), "name"_a);
}

}  // namespace unisono::python
