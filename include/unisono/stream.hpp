#pragma once

#include "unisono/device.hpp"
#include "unisono/device_resource.hpp"
#include "unisono/export.hpp"

namespace unisono {

/// Owns a CUDA stream that does not synchronise with the legacy default stream. Work that is still
/// queued when it is destroyed runs to its end.
class UNISONO_API Stream {
 public:
  /// Empty: its view is the legacy default stream, and `synchronize` does nothing.
  Stream() = default;
  /// The CPU has no streams: it is an InvalidArgument.
  explicit Stream(Device device);

  [[nodiscard]] StreamView view() const { return stream_.get(); }
  operator StreamView() const { return view(); }
  [[nodiscard]] CUstream_st* handle() const { return stream_.get(); }
  [[nodiscard]] Device device() const { return stream_.get_deleter().device(); }
  [[nodiscard]] bool empty() const { return !stream_; }

  /// Returns when all work queued so far has finished.
  void synchronize() const;

 private:
  detail::DeviceResource<CUstream_st> stream_;
};

}  // namespace unisono
