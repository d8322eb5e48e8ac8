#pragma once

#include <ATen/core/Tensor.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>

#include "unisono/communicator.hpp"

namespace unisono::pytorch {

/// Host memory that peers map. Fresh memory costs an mmap and page faults on every rank, and FSDP2
/// asks for some at each collective, so freed blocks are kept.
class SharedPool : public std::enable_shared_from_this<SharedPool> {
 public:
  /// A flat, uninitialised tensor. Small ones and those on a GPU come from torch's own allocator.
  at::Tensor empty(Communicator& communicator, std::int64_t count, at::TensorOptions options);

 private:
  using Block = Allocation<std::byte>;

  Block take(Communicator& communicator, std::size_t bytes);
  void give_back(Block block);

  std::mutex mutex_;
  std::list<Block> idle_;  ///< The most recently used comes first.
  std::size_t idle_bytes_ = 0;
  std::size_t busy_bytes_ = 0;
  std::size_t peak_bytes_ = 0;
  pid_t owner_ = getpid();
};

}  // namespace unisono::pytorch
