#include "operator.hpp"

#include <cstring>
#include <string>

#include "arguments.hpp"
#include "bindings.hpp"
#include "errors.hpp"
#include "unisono/error.hpp"

namespace unisono::python {
namespace {

struct ScaledSum {
  nb::object scale;
};

constexpr std::pair<std::string_view, Op> op_names[] = {  // NOLINT(modernize-avoid-c-arrays)
    {"sum", Op::sum},         {"max", Op::max},         {"min", Op::min},
    {"product", Op::product}, {"average", Op::average}, {"bit_and", Op::bit_and},
    {"bit_or", Op::bit_or},   {"bit_xor", Op::bit_xor}, {"prod", Op::product},
    {"avg", Op::average},     {"mean", Op::average}};

[[noreturn]] void refuse_op(nb::handle op) {
  std::string expected;
  for (const auto& [name, value] : op_names) expected.append("'").append(name).append("', ");
  refuse("op", expected + "a ScaledSum or a callable", op);
}

DataType real_part_of(DataType type) {
  if (type == DataType::complex64) return DataType::float32;
  return type == DataType::complex128 ? DataType::float64 : type;
}

}  // namespace

Reduction Operator::read(nb::handle op, nb::handle array, const Buffer& buffer) {
  if (nb::isinstance<nb::str>(op)) {
    Py_ssize_t length = 0;
    const char* text = PyUnicode_AsUTF8AndSize(op.ptr(), &length);
    if (text == nullptr) nb::raise_python_error();
    for (const auto& [name, value] : op_names) {
      if (name == std::string_view(text, static_cast<std::size_t>(length))) return value;
    }
    refuse_op(op);
  }
  if (nb::isinstance<ScaledSum>(op)) return read_scale(nb::inst_ptr<ScaledSum>(op)->scale, buffer);
  if (PyCallable_Check(op.ptr()) == 0) refuse_op(op);

  function_ = nb::borrow(op);
  from_bytes_ = nb::module_::import_("unisono._arrays").attr("reader_like")(array);
  type_ = buffer.type;
  element_size_ = buffer.element_size;
  return Reduction::custom(
      [](void* accumulator, const void* next, std::size_t count, const void* context) {
        const auto& self = *static_cast<const Operator*>(context);
        const nb::gil_scoped_acquire gil;
        try {
          if (count > 0 && !self.failure_) self.combine(accumulator, next, count);
        } catch (...) {
          self.failure_ = to_python(std::current_exception());
        }
      },
      this);
}

Reduction Operator::read_scale(nb::handle scale, const Buffer& buffer) {
  if (nb::hasattr(scale, "__dlpack__")) {
    auto array = std::make_unique<Array>(scale, "scale", Access::read, buffer.stream);
    const Buffer& view = array->buffer();
    if (view.gpu) {
      const DataType type = real_part_of(buffer.type);
      if (view.count != 1 || view.type != type) {
        throw InvalidArgument("a scale on the GPU must be one " + std::string(name_of(type)));
      }
      gpu_scale_ = std::move(array);
      return Reduction::scaled_sum_from_gpu(view.data);
    }
  }
  const nb::object number = nb::hasattr(scale, "item") ? scale.attr("item")() : nb::borrow(scale);
  if (PyIndex_Check(number.ptr()) != 0) {
    return Reduction::scaled_sum(to_integer<std::int64_t>(number, "scale"));
  }
  double real = 0;
  if (!nb::try_cast(number, real)) refuse("scale", "a real number or an array of one", number);
  return Reduction::scaled_sum(real);
}

// The callable gets copies: it might keep its arguments, and these are the library's memory.
void Operator::combine(void* accumulator, const void* next, std::size_t count) const {
  const std::size_t bytes = count * element_size_;
  const Array result(function_(from_bytes_(nb::bytearray(accumulator, bytes)),
                               from_bytes_(nb::bytearray(next, bytes))),
                     "the result of op", Access::read);
  const Buffer& view = result.buffer();
  if (view.gpu || view.type != type_ || view.size_bytes() != bytes) {
    throw InvalidArgument("op must return a host array like its arguments (" +
                          std::to_string(count) + " x " + std::string(name_of(type_)) + "), not " +
                          std::to_string(view.count) + " x " + std::string(name_of(view.type)));
  }
  std::memcpy(accumulator, view.data, bytes);
}

void bind_operators(nb::module_& module) {
  nb::class_<ScaledSum>(module, "ScaledSum", nb::is_final(),
                        "As `op`: the sum of each rank's array times that rank's own scale.")
      .def(nb::init<nb::object>(), nb::arg("scale"))
      .def_ro("scale", &ScaledSum::scale);
}

}  // namespace unisono::python
