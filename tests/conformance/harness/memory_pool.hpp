#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "support/test_gpu.hpp"
#include "unisono/communicator.hpp"

namespace unisono::conformance {

using testing::TestGpu;

inline constexpr std::int64_t mebibyte = 1 << 20;

enum class Memory : std::uint8_t {
  heap,
  host_allocated,
  gpu_allocated,
  gpu_registered,
  gpu_plain,
  gpu_pooled,
  gpu_vmm,
  gpu_managed,
};

constexpr bool is_on_gpu(Memory memory) { return memory >= Memory::gpu_allocated; }

/// A new allocation, which its last owner frees. Host memory needs no `gpu`.
std::shared_ptr<std::byte> allocate(Memory memory, std::size_t bytes, Communicator& comm,
                                    TestGpu* gpu);

/// Cuts buffers from a few large allocations. Allocating for each would be slow on a GPU, and
/// freeing waits for the whole device.
class MemoryPool {
 public:
  MemoryPool(Memory memory, Communicator& comm, TestGpu* gpu);

  /// Aligned to 256 bytes.
  std::shared_ptr<std::byte> take(std::size_t bytes);

 private:
  void grow(std::size_t bytes);

  Memory memory_;
  Communicator* comm_;
  TestGpu* gpu_;
  std::vector<std::shared_ptr<std::byte>> chunks_;
  std::size_t capacity_ = 0;  ///< Of the last chunk, the only one still cut from.
  std::size_t used_ = 0;
};

}  // namespace unisono::conformance
