#include "stream.hpp"

#include <cstdint>

#include "arguments.hpp"

namespace unisono::python {
namespace {

constexpr std::uintptr_t cuda_stream_legacy = 1;

nb::object handle_of(nb::handle stream) {
  if (nb::isinstance<nb::int_>(stream)) return nb::borrow(stream);
  if (nb::hasattr(stream, "cuda_stream")) return stream.attr("cuda_stream");
  if (nb::hasattr(stream, "__cuda_stream__")) return stream.attr("__cuda_stream__")()[1];
  return nb::getattr(stream, "ptr", nb::none());
}

}  // namespace

std::optional<StreamView> to_stream(nb::handle stream) {
  if (stream.is_none()) return std::nullopt;
  std::uintptr_t handle = 0;
  if (!nb::try_cast(handle_of(stream), handle)) {
    refuse("stream", "a CUDA stream or its handle", stream);
  }
  if (handle == cuda_stream_legacy) return StreamView();
  return reinterpret_cast<CUstream_st*>(handle);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace unisono::python
