#include "shared_pool.hpp"

#include <ATen/EmptyTensor.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/CPUAllocator.h>

#include <algorithm>
#include <bit>
#include <utility>

namespace unisono::pytorch {
namespace {

// Below this, staging costs less than a mapping is worth.
constexpr std::size_t smallest_shared_bytes = std::size_t{64} << 10;
constexpr std::size_t most_idle_bytes = std::size_t{1} << 30;

/// Four sizes an octave. The pages of a block's unused tail are never touched.
std::size_t size_class(std::size_t bytes) {
  const std::size_t step = std::bit_floor(bytes) / 4;
  return (bytes + step - 1) / step * step;
}

}  // namespace

at::Tensor SharedPool::empty(Communicator& communicator, std::int64_t count,
                             at::TensorOptions options) {
  const std::size_t bytes = at::detail::computeStorageNbytesContiguous(
      {std::max<std::int64_t>(count, 0)}, options.dtype().itemsize());
  if (!options.device().is_cpu() || bytes < smallest_shared_bytes) {
    return at::empty({count}, options);
  }
  auto block = std::make_shared<Block>(take(communicator, size_class(bytes)));
  const auto release = [pool = weak_from_this(), block](void* /*data*/) {
    if (const auto alive = pool.lock()) alive->give_back(std::move(*block));
  };
  // Growing, as a DDP hook that pads its bucket does, moves the tensor to ordinary memory.
  return at::for_blob(block->data(), {count})
      .deleter(release)
      .options(options)
      .allocator(c10::GetCPUAllocator())
      .resizeable_storage()
      .make_tensor();
}

SharedPool::Block SharedPool::take(Communicator& communicator, std::size_t bytes) {
  std::unique_lock lock(mutex_);
  Block block;
  const auto found = std::find_if(idle_.begin(), idle_.end(),
                                  [&](const Block& idle) { return idle.size() == bytes; });
  if (found != idle_.end()) {
    block = std::move(*found);
    idle_.erase(found);
    idle_bytes_ -= bytes;
  } else {
    lock.unlock();
    block = communicator.allocate<std::byte>(bytes);
    lock.lock();
  }
  busy_bytes_ += bytes;
  peak_bytes_ = std::max(peak_bytes_, busy_bytes_);
  return block;
}

void SharedPool::give_back(Block block) {
  if (getpid() != owner_) return;  // A fork may have caught the lock held.
  std::list<Block> surplus;        // Unmapped after the lock is released.
  const std::lock_guard lock(mutex_);
  busy_bytes_ -= block.size();
  idle_bytes_ += block.size();
  idle_.push_front(std::move(block));
  while (idle_bytes_ > std::min(4 * peak_bytes_, most_idle_bytes)) {
    idle_bytes_ -= idle_.back().size();
    surplus.splice(surplus.end(), idle_, std::prev(idle_.end()));
  }
}

}  // namespace unisono::pytorch
