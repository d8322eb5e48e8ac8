#pragma once

#include "bench/contender.hpp"
#include "unisono/communicator.hpp"
#include "unisono/device_guard.hpp"
#include "unisono/stream.hpp"

namespace unisono::bench {

/// One rank of unisono. It belongs to the thread that made it.
class UnisonoContender : public Contender {
 public:
  UnisonoContender(Communicator& communicator, Device device);

  [[nodiscard]] std::string name() const override;
  [[nodiscard]] int rank() const override { return communicator_->rank(); }
  [[nodiscard]] int size() const override { return communicator_->size(); }
  [[nodiscard]] Device device() const override { return device_; }

  void maximum(std::span<std::int64_t> values) override;
  Steps prepare(const Case& settled, const Shape& shape, std::span<const Slot> slots) override;
  std::shared_ptr<void> allocate(Memory memory, std::size_t bytes) override;
  void copy(void* destination, const void* source, std::size_t bytes) override;
  void finish() override;

 private:
  using Step = std::function<void()>;

  Step step_of(const Case& settled, const Shape& shape, std::span<const Slot> slots);
  Step calls_of(const Case& settled, const Shape& shape, std::span<const Slot> slots);

  Communicator* communicator_;
  Device device_;
  DeviceGuard guard_;
  Stream stream_;
};

}  // namespace unisono::bench
