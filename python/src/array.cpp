#include "array.hpp"

#include <string>
#include <unordered_map>

#include "dlpack.hpp"
#include "element_type.hpp"
#include "errors.hpp"
#include "stream.hpp"
#include "unisono/error.hpp"

namespace unisono::python {
namespace {

using namespace nb::literals;

/// How to read the arrays of one type.
struct Producer {
  const dlpack::ExchangeApi* exchange_api = nullptr;
  bool cuda_interface = false;
  /// torch's tests for a conjugation or negation that it has not yet applied to the memory.
  nb::handle is_conj;
  nb::handle is_neg;
};

const dlpack::ExchangeApi* exchange_api_of(nb::handle type) {
  const nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api") == 0) return nullptr;
  const auto* api = static_cast<const dlpack::ExchangeApi*>(
      PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  while (api != nullptr && api->version.major != dlpack::major_version) api = api->older;
  return api != nullptr && api->view != nullptr ? api : nullptr;
}

const Producer& producer_of(nb::handle type) {
  // Never freed, nor are the types in it: no other type can take their address.
  static auto& known = *new std::unordered_map<PyObject*, Producer>;
  if (const auto found = known.find(type.ptr()); found != known.end()) return found->second;
  Producer producer{exchange_api_of(type), nb::hasattr(type, "__cuda_array_interface__"), {}, {}};
  if (nb::hasattr(type, "is_conj") && nb::hasattr(type, "is_neg")) {
    producer.is_conj = nb::getattr(type, "is_conj").release();
    producer.is_neg = nb::getattr(type, "is_neg").release();
  }
  return known.emplace(type.inc_ref().ptr(), producer).first->second;
}

bool is_gpu(int device_type) {
  using namespace nb::device;
  if (device_type == cpu::value || device_type == cuda_host::value) return false;
  if (device_type == cuda::value || device_type == cuda_managed::value) return true;
  throw InvalidArgument("is neither in host nor in CUDA memory (DLPack device type " +
                        std::to_string(device_type) + ")");
}

[[noreturn]] void refuse_strided() { throw InvalidArgument("is not contiguous in C order"); }

void refuse_lazy_view(nb::handle tensor, const Producer& producer, const Buffer& buffer) {
  const bool complex = buffer.type == DataType::complex64 || buffer.type == DataType::complex128;
  if (complex && producer.is_conj(tensor).is(Py_True)) {
    throw InvalidArgument("is a conjugate view; call resolve_conj() first");
  }
  // These come from conj().imag, which is contiguous only with one element.
  if (buffer.count == 1 && producer.is_neg(tensor).is(Py_True)) {
    throw InvalidArgument("is a negative view; call resolve_neg() first");
  }
}

bool is_sparse(nb::handle object) {
  const nb::str layout(nb::getattr(object, "layout", nb::none()));
  return std::string_view(layout.c_str()).find("sparse") != std::string_view::npos;
}

/// The stream that the CUDA Array Interface names; CuPy gives its current one.
std::optional<StreamView> stream_from_cuda_interface(nb::handle object) {
  const nb::object interface = nb::getattr(object, "__cuda_array_interface__", nb::none());
  return interface.is_none() ? std::nullopt : to_stream(interface.attr("get")("stream"));
}

nb::object export_capsule(nb::handle object, nb::handle stream) {
  const nb::object method = object.attr("__dlpack__");
  try {
    return method("stream"_a = stream, "max_version"_a = nb::make_tuple(dlpack::major_version, 1));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) throw;
    return method("stream"_a = stream);  // DLPack prescribes this for producers before 1.0.
  }
}

}  // namespace

Array::Array(nb::handle object, std::string_view name, Access access,
             std::optional<StreamView> stream) {
  try {
    read(object, stream);
    if (read_only_ && access == Access::write) throw InvalidArgument("is read-only");
  } catch (const InvalidArgument& refusal) {
    throw InvalidArgument(std::string(name) + " " + refusal.what());
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    const std::string cause = is_sparse(object) ? " is sparse; only dense arrays work"
                                                : " cannot be shared: " + summary_of(error.value());
    throw InvalidArgument(std::string(name) + cause);
  }
}

void Array::read(nb::handle object, std::optional<StreamView> stream) {
  const Producer& producer = producer_of(object.type());
  if (producer.exchange_api != nullptr) {
    read_exchange_api(object, *producer.exchange_api, stream);
  } else if (producer.cuda_interface || !read_buffer_protocol(object)) {
    read_capsule(object, stream);
  }
  if (producer.is_conj) refuse_lazy_view(object, producer, buffer_);
}

bool Array::read_buffer_protocol(nb::handle object) {
  if (PyObject_CheckBuffer(object.ptr()) == 0) return false;
  const bool has_format = PyObject_GetBuffer(object.ptr(), &view_, PyBUF_RECORDS_RO) == 0;
  if (has_format) {
    buffer_.type = type_from_format(view_.format != nullptr ? view_.format : "B",
                                    static_cast<std::size_t>(view_.itemsize));
  } else {
    if (PyErr_ExceptionMatches(PyExc_BufferError) == 0 &&
        PyErr_ExceptionMatches(PyExc_ValueError) == 0) {
      nb::raise_python_error();
    }
    PyErr_Clear();
    if (!nb::hasattr(object, "__array_interface__")) return false;
    if (PyObject_GetBuffer(object.ptr(), &view_, PyBUF_STRIDES) != 0) nb::raise_python_error();
    buffer_.type = type_from_numpy(object.attr("dtype"));
  }
  if (PyBuffer_IsContiguous(&view_, 'C') == 0) refuse_strided();
  if (view_.itemsize <= 0 || view_.itemsize > UINT32_MAX) {
    throw InvalidArgument("has elements of " + std::to_string(view_.itemsize) + " bytes");
  }
  buffer_.data = view_.buf;
  buffer_.count = static_cast<std::size_t>(view_.len / view_.itemsize);
  buffer_.element_size = static_cast<std::uint32_t>(view_.itemsize);
  read_only_ = view_.readonly != 0;
  return true;
}

void Array::read_exchange_api(nb::handle object, const dlpack::ExchangeApi& api,
                              std::optional<StreamView> stream) {
  dlpack::Tensor tensor;
  if (api.view(object.ptr(), &tensor) != 0) nb::raise_python_error();
  read_tensor(tensor);
  owner_ = nb::borrow(object);
  if (!buffer_.gpu) return;
  if (!stream) {
    void* current = nullptr;
    if (api.current_stream(tensor.device.device_type, tensor.device.device_id, &current) != 0) {
      nb::raise_python_error();
    }
    stream = static_cast<CUstream_st*>(current);
  }
  buffer_.stream = *stream;
}

void Array::read_capsule(nb::handle object, std::optional<StreamView> stream) {
  if (!nb::hasattr(object, "__dlpack__")) {
    throw InvalidArgument("must be a DLPack or buffer-protocol array, not " + type_name_of(object));
  }
  // DLPack's `stream` orders ours after the producer's, but never the producer's after ours. So
  // the call runs on the producer's own stream where that is known, and needs no ordering (-1).
  nb::object order_before = nb::none();
  if (is_gpu(nb::cast<int>(nb::int_(object.attr("__dlpack_device__")()[0])))) {
    const std::optional<StreamView> current = stream_from_cuda_interface(object);
    buffer_.stream = stream.value_or(current.value_or(StreamView()));
    const auto handle = reinterpret_cast<std::intptr_t>(buffer_.stream.handle());
    order_before = nb::int_(current ? -1 : std::max<std::intptr_t>(handle, 1));
  }
  // The capsule is never marked as used, so it frees the tensor itself.
  owner_ = export_capsule(object, order_before);
  if (PyCapsule_IsValid(owner_.ptr(), "dltensor") != 0) {
    read_tensor(*static_cast<dlpack::Tensor*>(PyCapsule_GetPointer(owner_.ptr(), "dltensor")));
    return;
  }
  const auto* managed = static_cast<const dlpack::VersionedTensor*>(
      PyCapsule_GetPointer(owner_.ptr(), "dltensor_versioned"));
  if (managed == nullptr) nb::raise_python_error();
  if (managed->version.major != dlpack::major_version) {
    throw InvalidArgument("uses DLPack " + std::to_string(managed->version.major) + ", not 1");
  }
  read_tensor(managed->tensor);
  read_only_ = (managed->flags & (dlpack::read_only_flag | dlpack::copied_flag)) != 0;
}

void Array::read_tensor(const dlpack::Tensor& tensor) {
  buffer_.gpu = is_gpu(tensor.device.device_type);
  if (buffer_.gpu) device_ = Device::cuda(tensor.device.device_id);
  buffer_.type = type_from_dlpack(tensor.dtype);
  buffer_.element_size = tensor.dtype.bits * tensor.dtype.lanes / 8U;
  std::int64_t count = 1;
  bool contiguous = true;
  for (int axis = tensor.ndim - 1; axis >= 0; --axis) {
    contiguous &=
        tensor.strides == nullptr || tensor.shape[axis] == 1 || tensor.strides[axis] == count;
    count *= tensor.shape[axis];
  }
  if (count == 0) return;
  if (!contiguous) refuse_strided();
  if (tensor.data == nullptr) throw InvalidArgument("has no memory of its own");
  buffer_.data = static_cast<std::byte*>(tensor.data) + tensor.byte_offset;
  buffer_.count = static_cast<std::size_t>(count);
}

}  // namespace unisono::python
