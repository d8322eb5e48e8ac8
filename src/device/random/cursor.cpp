#include "device/random/cursor.hpp"

#include <fmt/core.h>

#include <exception>

#include "device/runtime.hpp"
#include "unisono/device_guard.hpp"
#include "unisono/error.hpp"

namespace unisono::random {
namespace {

void check_room(std::uint64_t offset, std::uint64_t count) {
  if (offset > max_generator_offset) {
    throw InvalidArgument(fmt::format("the generator's offset, {}, is past 2^63", offset));
  }
  if (count > max_generator_offset - offset) {
    throw InvalidArgument(
        fmt::format("{} elements would take the generator's offset, {}, past 2^63", count, offset));
  }
}

}  // namespace

Cursor::Cursor(const GeneratorState& state, Device device) : on_host_(state) {
  if (!device.is_cpu()) gpu_.emplace(device);
}

void Cursor::take(Shard shard, std::uint64_t count, Device device, StreamView stream,
                  const Use& use) {
  const DeviceGuard guard(device);
  const std::uint64_t capture = device.is_cpu() ? 0 : device::runtime().capture_id(stream);
  auto held = lock();
  if (capture != 0) move_to_gpu(device);
  if (on_gpu_ && gpu_->device() == device) {
    check_room(0, shard.total);
    const Draws draws({.offset = shard.first}, count, gpu_->address());
    return use_on_gpu(draws, shard.total, stream, capture, use);
  }
  const auto [seed, sequence, offset] = load();
  check_room(offset, shard.total);
  store({seed, sequence, offset + shard.total});
  held.unlock();
  use(Draws({seed, sequence, offset + shard.first}, count));
}

GeneratorState Cursor::state() {
  const auto held = lock();
  return load();
}

void Cursor::set_state(const GeneratorState& state) {
  check_room(state.offset, 0);
  const auto held = lock();
  store(state);
}

void Cursor::set_offset(std::uint64_t offset) {
  const auto held = lock();
  set_state({on_host_.seed, on_host_.stream, offset});
}

Device Cursor::device() {
  const std::lock_guard held(mutex_);
  return gpu_ ? gpu_->device() : Device::cpu();
}

std::unique_lock<std::recursive_mutex> Cursor::lock() {
  std::unique_lock held(mutex_);
  if (in_use_) throw InvalidArgument("a generator cannot be used from inside its own draw()");
  return held;
}

GeneratorState Cursor::load() const { return on_gpu_ ? gpu_->read() : on_host_; }

void Cursor::store(const GeneratorState& state) {
  if (on_gpu_) gpu_->write(state);
  on_host_ = state;
}

void Cursor::move_to_gpu(Device device) {
  if (!gpu_) gpu_.emplace(device);
  if (gpu_->device() != device) {
    throw InvalidArgument(fmt::format(
        "a graph on {} cannot capture a generator whose state is on {}; use one for each GPU",
        name_of(device), name_of(gpu_->device())));
  }
  if (!on_gpu_) gpu_->write(on_host_);
  on_gpu_ = true;
}

void Cursor::use_on_gpu(const Draws& draws, std::uint64_t total, StreamView stream,
                        std::uint64_t capture, const Use& use) {
  gpu_->begin_use(stream, capture);
  // A use that fails may have queued a kernel already, so its positions are spent too.
  std::exception_ptr failure;
  in_use_ = true;
  try {
    use(draws);
  } catch (...) {
    failure = std::current_exception();
  }
  in_use_ = false;
  gpu_->end_use(stream, capture, total);
  if (failure) std::rethrow_exception(failure);
}

}  // namespace unisono::random
