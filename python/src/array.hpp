#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <optional>
#include <string_view>

#include "unisono/buffer.hpp"

namespace nanobind::dlpack {
struct dltensor;
}

namespace unisono::python {

namespace nb = nanobind;

namespace dlpack {
struct ExchangeApi;
}

enum class Access : std::uint8_t { read, write };

/// A Python array seen as a Buffer, without a copy. It keeps the memory alive, and must be made and
/// destroyed with the GIL held.
class Array {
 public:
  /// Takes any C-contiguous DLPack or buffer-protocol array. On a GPU the buffer gets `stream`, or
  /// else the current stream of the array's framework. A refusal is an InvalidArgument that starts
  /// with `name`.
  Array(nb::handle object, std::string_view name, Access access,
        std::optional<StreamView> stream = {});
  Array(const Array&) = delete;
  Array& operator=(const Array&) = delete;

  [[nodiscard]] const Buffer& buffer() const { return buffer_; }
  [[nodiscard]] Device device() const { return device_; }

 private:
  /// Exporters may point into a Py_buffer, so it never moves.
  struct View : Py_buffer {
    View() : Py_buffer{} {}
    View(const View&) = delete;
    ~View() { PyBuffer_Release(this); }
  };

  void read(nb::handle object, std::optional<StreamView> stream);
  bool read_buffer_protocol(nb::handle object);
  void read_exchange_api(nb::handle object, const dlpack::ExchangeApi& api,
                         std::optional<StreamView> stream);
  void read_capsule(nb::handle object, std::optional<StreamView> stream);
  void read_tensor(const nb::dlpack::dltensor& tensor);

  Buffer buffer_;
  Device device_;
  bool read_only_ = false;
  View view_;
  nb::object owner_;
};

}  // namespace unisono::python
