#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <utility>

#include "unisono/device.hpp"

namespace unisono {

/// Owns memory that peers map, so that calls on any part of it need no staging copy. It may
/// outlive its communicator. Host memory starts as zeros; GPU memory is not initialised.
template <class T>
class Allocation {
 public:
  Allocation() = default;
  Allocation(std::shared_ptr<void> memory, std::size_t count, Device device)
      : memory_(std::move(memory)), count_(count), device_(device) {}
  Allocation(Allocation&&) noexcept = default;
  Allocation& operator=(Allocation&&) noexcept = default;

  [[nodiscard]] T* data() const { return static_cast<T*>(memory_.get()); }
  [[nodiscard]] std::size_t size() const { return memory_ ? count_ : 0; }
  [[nodiscard]] std::span<T> span() const { return {data(), size()}; }
  [[nodiscard]] Device device() const { return device_; }

 private:
  std::shared_ptr<void> memory_;
  std::size_t count_ = 0;
  Device device_;
};

}  // namespace unisono
