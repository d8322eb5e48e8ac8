#include "conformance/harness/memory_pool.hpp"

#include <gtest/gtest.h>
#include <sys/mman.h>

#include <algorithm>

#include "unisono/registration.hpp"

namespace unisono::conformance {
namespace {

constexpr std::size_t alignment = 256;
constexpr std::size_t huge_page = 2 * mebibyte;
constexpr std::size_t least_chunk = 32 * mebibyte;

testing::MemoryKind cuda_kind(Memory memory) {
  if (memory == Memory::gpu_pooled) return testing::MemoryKind::pooled;
  if (memory == Memory::gpu_vmm) return testing::MemoryKind::vmm;
  if (memory == Memory::gpu_managed) return testing::MemoryKind::managed;
  return testing::MemoryKind::plain;
}

}  // namespace

std::shared_ptr<std::byte> allocate(Memory memory, std::size_t bytes, Communicator& comm,
                                    TestGpu* gpu) {
  if (memory == Memory::heap) {
    auto* const first = static_cast<std::byte*>(operator new (bytes, std::align_val_t{huge_page}));
    // Faulting in gigabytes by small pages would take longer than all other tests.
    if (bytes > least_chunk) madvise(first, bytes, MADV_HUGEPAGE);
    return {first, [](std::byte* data) { operator delete (data, std::align_val_t{huge_page}); }};
  }
  if (memory == Memory::host_allocated || memory == Memory::gpu_allocated) {
    const Device device =
        is_on_gpu(memory) ? Device::cuda(gpu->current_device().value_or(0)) : Device::cpu();
    const auto owner =
        std::make_shared<Allocation<std::byte>>(comm.allocate<std::byte>(bytes, device));
    return {owner, owner->data()};
  }
  auto* const first = static_cast<std::byte*>(gpu->allocate(bytes, cuda_kind(memory)));
  const bool registered = memory == Memory::gpu_registered && register_gpu_memory(first, bytes);
  EXPECT_EQ(registered, memory == Memory::gpu_registered);
  return {first, [gpu, registered](std::byte* data) {
            EXPECT_EQ(deregister_gpu_memory(data), registered);
            gpu->free(data);
          }};
}

MemoryPool::MemoryPool(Memory memory, Communicator& comm, TestGpu* gpu)
    : memory_(memory), comm_(&comm), gpu_(gpu) {
  grow(least_chunk);
}

void MemoryPool::grow(std::size_t bytes) {
  capacity_ = std::max(bytes, least_chunk);
  chunks_.push_back(allocate(memory_, capacity_, *comm_, gpu_));
  used_ = 0;
}

std::shared_ptr<std::byte> MemoryPool::take(std::size_t bytes) {
  bytes = (bytes + alignment - 1) / alignment * alignment;
  if (chunks_.back().use_count() == 1) used_ = 0;
  if (used_ + bytes > capacity_) grow(bytes);
  used_ += bytes;
  return {chunks_.back(), chunks_.back().get() + used_ - bytes};
}

}  // namespace unisono::conformance
