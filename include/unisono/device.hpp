#pragma once

#include <string>

#include "unisono/export.hpp"

// What cudaStream_t points to.
struct CUstream_st;  // NOLINT(readability-identifier-naming)

namespace unisono {

/// The CPU, or one GPU by its CUDA index.
class Device {
 public:
  constexpr Device() = default;
  static constexpr Device cpu() { return {}; }
  /// Index -1 is the CPU.
  static constexpr Device cuda(int index) { return Device(index); }

  [[nodiscard]] constexpr bool is_cpu() const { return index_ == -1; }
  [[nodiscard]] constexpr int index() const { return index_; }
  friend constexpr bool operator==(Device, Device) = default;

 private:
  constexpr explicit Device(int index) : index_(index) {}
  int index_ = -1;
};

/// "cpu" or "cuda:N".
UNISONO_API std::string name_of(Device device);

/// How many GPUs this process can use: 0 without a driver, or in a build without CUDA.
UNISONO_API int gpu_count();

/// A CUDA stream that someone else owns. A cudaStream_t converts to it.
class StreamView {
 public:
  /// CUDA's legacy default stream.
  constexpr StreamView() = default;
  constexpr StreamView(CUstream_st* handle) : handle_(handle) {}

  [[nodiscard]] constexpr CUstream_st* handle() const { return handle_; }
  friend constexpr bool operator==(StreamView, StreamView) = default;

 private:
  CUstream_st* handle_ = nullptr;
};

}  // namespace unisono
