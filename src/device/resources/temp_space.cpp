#include "unisono/temp_space.hpp"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdint>
#include <mutex>
#include <vector>

#include "device/runtime.hpp"
#include "unisono/device_guard.hpp"
#include "unisono/device_memory.hpp"
#include "unisono/error.hpp"
#include "unisono/event.hpp"

namespace unisono {
namespace {

/// Marks memory whose last use is unknown, so that nothing reuses it.
constexpr std::uint64_t retired = ~std::uint64_t{0};

/// Up to an eighth more than asked for, so that requests which creep up seldom allocate.
DeviceMemory allocate_with_room(Device device, std::size_t bytes) {
  const std::size_t step = std::max<std::size_t>(std::bit_floor(bytes) / 8, 256);
  try {
    return {device, std::max(bytes, (bytes + step - 1) / step * step)};
  } catch (const OutOfMemory&) {
    return {device, bytes};
  }
}

std::uint64_t capture_of(Device device, StreamView stream) {
  return device.is_cpu() ? 0 : device::runtime().capture_id(stream);
}

}  // namespace

struct TempSpace::Block {
  DeviceMemory memory;
  Event last_use;
  /// The capture that owns the block, or 0. A graph may be launched at any time, on any stream, so
  /// it shares memory with no other work.
  std::uint64_t capture = 0;
};

struct TempSpace::Pool {
  using Blocks = std::vector<std::unique_ptr<Block>>;

  explicit Pool(Device home) : device(home) {}
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool() { free(std::move(idle)); }

  /// The smallest idle block that serves, or null.
  std::unique_ptr<Block> take(std::size_t bytes, std::uint64_t capture) {
    const std::lock_guard lock(mutex);
    const auto found = std::ranges::find_if(idle, [&](const auto& block) {
      return block->capture == capture && block->memory.size() >= bytes;
    });
    if (found == idle.end()) return nullptr;
    std::unique_ptr<Block> block = std::move(*found);
    idle.erase(found);
    return block;
  }

  void put_back(std::unique_ptr<Block> block) {
    const std::lock_guard lock(mutex);
    const auto size_of_block = [](const auto& other) { return other->memory.size(); };
    const auto place = std::ranges::upper_bound(idle, block->memory.size(), {}, size_of_block);
    idle.insert(place, std::move(block));
  }

  template <class Predicate>
  void free_idle(const Predicate& unwanted) {
    Blocks blocks;
    {
      const std::lock_guard lock(mutex);
      for (auto& block : idle) {
        if (unwanted(*block)) blocks.push_back(std::move(block));
      }
      std::erase(idle, nullptr);
    }
    free(std::move(blocks));
  }

  std::unique_ptr<Block> grow(std::size_t bytes, std::uint64_t capture) {
    // Freeing may wait for the device, which a capture does not allow.
    if (capture == 0) free_idle([](const Block& block) { return block.capture == 0; });
    auto block = std::make_unique<Block>(Block{allocate_with_room(device, bytes),
                                               device.is_cpu() ? Event() : Event(device), capture});
    capacity += block->memory.size();
    return block;
  }

  void free(Blocks&& blocks) noexcept {
    for (auto& block : blocks) {
      try {
        if (block->capture == 0) block->last_use.synchronize();
      } catch (const Error&) {
        // The device has failed, or CUDA has shut down: nothing uses the memory any more.
      }
      capacity -= block->memory.size();
      block.reset();
    }
  }

  const Device device;
  std::atomic<std::size_t> capacity = 0;
  std::mutex mutex;
  Blocks idle;  // By rising size.
};

TempSpace::TempSpace(Device device) : pool_(std::make_shared<Pool>(device)) {
  const DeviceGuard refuses_unknown_device(device);
}

TempSpace::~TempSpace() = default;

TempSpace::Lease TempSpace::acquire(std::size_t bytes, StreamView stream) {
  Lease lease;
  if (bytes == 0) return lease;
  const DeviceGuard guard(device());
  const std::uint64_t capture = capture_of(device(), stream);
  std::unique_ptr<Block> block = pool_->take(bytes, capture);
  if (block) {
    try {
      block->last_use.block(stream);
    } catch (const Error&) {
      pool_->put_back(std::move(block));
      throw;
    }
  } else {
    block = pool_->grow(bytes, capture);
  }
  lease.pool_ = pool_;
  lease.block_ = std::move(block);
  lease.bytes_ = bytes;
  lease.stream_ = stream;
  return lease;
}

void TempSpace::release() {
  pool_->free_idle([](const Block& /*block*/) { return true; });
}

Device TempSpace::device() const { return pool_->device; }
std::size_t TempSpace::capacity() const { return pool_->capacity; }

TempSpace::Lease::Lease() = default;
TempSpace::Lease::Lease(Lease&& other) noexcept = default;
TempSpace::Lease::~Lease() { end(); }

TempSpace::Lease& TempSpace::Lease::operator=(Lease&& other) noexcept {
  end();
  pool_ = std::move(other.pool_);
  block_ = std::move(other.block_);
  bytes_ = other.bytes_;
  stream_ = other.stream_;
  return *this;
}

std::byte* TempSpace::Lease::data() const { return block_ ? block_->memory.data() : nullptr; }

void TempSpace::Lease::end() noexcept {
  if (!block_) return;
  try {
    const DeviceGuard guard(pool_->device);
    if (capture_of(pool_->device, stream_) != block_->capture) {
      block_->capture = retired;
    } else if (!pool_->device.is_cpu()) {
      block_->last_use.record(stream_);
    }
  } catch (const Error&) {
    block_->capture = retired;
  }
  pool_->put_back(std::move(block_));
}

}  // namespace unisono
