#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "unisono/device.hpp"
#include "unisono/export.hpp"

namespace unisono {

/// Scratch memory of one device that grows on demand and is reused in stream order. Any thread may
/// call. It must outlive the CUDA graphs that captured its memory.
class UNISONO_API TempSpace {
  struct Block;
  struct Pool;

 public:
  /// Uninitialised memory, aligned to 256 bytes, for work that is queued on the lease's stream
  /// while the lease lives. Ending it does not wait. The stream must outlive it.
  class UNISONO_API Lease {
   public:
    Lease();
    Lease(Lease&& other) noexcept;
    Lease& operator=(Lease&& other) noexcept;
    ~Lease();

    [[nodiscard]] std::byte* data() const;
    /// In bytes.
    [[nodiscard]] std::size_t size() const { return block_ ? bytes_ : 0; }
    /// As many whole elements as fit.
    template <class T>
    [[nodiscard]] std::span<T> span() const {
      return {reinterpret_cast<T*>(data()), size() / sizeof(T)};
    }

   private:
    friend TempSpace;
    void end() noexcept;

    std::shared_ptr<Pool> pool_;
    std::unique_ptr<Block> block_;
    std::size_t bytes_ = 0;
    StreamView stream_;
  };

  explicit TempSpace(Device device);
  TempSpace(const TempSpace&) = delete;
  TempSpace& operator=(const TempSpace&) = delete;
  ~TempSpace();

  /// Makes `stream` wait for the memory's last use; the host waits only when the space grows.
  /// Leases that live at the same time never overlap. Memory taken under graph capture stays with
  /// that graph. Throws OutOfMemory with the size and the device. The CPU ignores `stream`.
  [[nodiscard]] Lease acquire(std::size_t bytes, StreamView stream = {});

  /// Frees all memory that is not on lease. Graphs that captured any may not be launched again.
  void release();

  [[nodiscard]] Device device() const;
  /// The bytes held, on lease or not.
  [[nodiscard]] std::size_t capacity() const;

 private:
  std::shared_ptr<Pool> pool_;
};

}  // namespace unisono
