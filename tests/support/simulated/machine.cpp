#include "support/simulated/machine.hpp"

#include <cstring>
#include <string>

#include "device/fork_generation.hpp"

namespace unisono::testing::simulated {
namespace {

/// What a thread chose on an earlier machine does not count.
thread_local struct {
  int machine = 0;
  std::optional<int> device;
} choice;

}  // namespace

bool Machine::inherited() const {
  const int generation = started_in_;
  return generation != 0 && generation != device::fork_generation();
}

Machine& Machine::start() {
  if (inherited()) refuse("this process was forked after its parent started CUDA");
  started_in_ = device::fork_generation();
  return *this;
}

std::optional<int> Machine::current_device() {
  start();
  return choice.machine == id_ ? choice.device : std::nullopt;
}

void Machine::set_current_device(std::optional<int> device) {
  if (device) {
    check_index(*device);
    contexts_[*device] = true;
  }
  choice = {id_, device};
}

bool Machine::has_context(int device) {
  check_index(device);
  return contexts_[device];
}

void Machine::check_index(int device) {
  start();
  if (device < 0 || device >= options.devices) refuse("no device " + std::to_string(device));
}

void Machine::copy(void* destination, const void* source, std::size_t bytes, StreamName stream) {
  if (bytes == 0) return;
  // CUDA checks the ranges at the call; the memory may still be freed before the copy runs.
  memory.resolve_or_host(destination, bytes);
  memory.resolve_or_host(source, bytes);
  streams.submit(stream, [=, this] {
    std::memmove(memory.resolve_or_host(destination, bytes), memory.resolve_or_host(source, bytes),
                 bytes);
    return true;
  });
  if (memory.is_pageable(destination) || memory.is_pageable(source)) {
    scheduler.wait(streams.end_of(stream));
  }
}

void Machine::free(void* address) {
  if (address == nullptr) return;
  if (const auto device = memory.device_of(address)) scheduler.drain(*device);
  memory.free(address);
}

}  // namespace unisono::testing::simulated
