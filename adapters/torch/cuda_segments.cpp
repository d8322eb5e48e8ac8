#include "cuda_segments.hpp"

#ifdef UNISONO_TORCH_CUDA_ALLOCATOR

#include <c10/cuda/CUDACachingAllocator.h>

#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <set>

#include "unisono/error.hpp"
#include "unisono/registration.hpp"

namespace unisono::pytorch {
namespace {

namespace caching = c10::cuda::CUDACachingAllocator;

/// A mirror of the allocator's cudaMalloc segments. Expandable ones are traced as SEGMENT_MAP, and
/// so never appear. The allocator's lock is taken before `mutex_`, never after.
class SegmentTable {
 public:
  SegmentTable() {
    // cudaMallocAsync and pluggable allocators report no frees.
    if (caching::name() != "native") return;
    caching::attachAllocatorTraceTracker([this](const caching::TraceEntry& entry) {
      if (entry.action_ == caching::TraceEntry::SEGMENT_ALLOC) add(entry.addr_, entry.size_);
      if (entry.action_ == caching::TraceEntry::SEGMENT_FREE) remove(entry.addr_);
    });
    const auto snapshot = caching::snapshot();
    const std::lock_guard lock(mutex_);
    for (const auto& segment : snapshot.segments) {
      if (!segment.is_expandable && !freed_since_snapshot_->contains(segment.address)) {
        segments_.emplace(segment.address, Segment{segment.total_size});
      }
    }
    freed_since_snapshot_.reset();
  }

  void share(std::uintptr_t address) {
    const std::lock_guard lock(mutex_);
    const auto after = segments_.upper_bound(address);
    if (after == segments_.begin()) return;
    auto& [start, segment] = *std::prev(after);
    if (segment.offered || address - start >= segment.bytes) return;
    segment.offered = true;
    try {
      segment.registered = register_gpu_memory(pointer_to(start), segment.bytes);
    } catch (const InvalidArgument&) {
      // The program has registered a part of it, or a MemPool's allocator gave host memory.
    }
  }

 private:
  struct Segment {
    std::size_t bytes = 0;
    bool offered = false;
    bool registered = false;  ///< A MemPool's own allocator may give memory that CUDA cannot share.
  };

  static const void* pointer_to(std::uintptr_t address) {
    return reinterpret_cast<const void*>(address);
  }

  void add(std::uintptr_t start, std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    segments_.insert_or_assign(start, Segment{bytes});
  }

  // The allocator traces a segment just before it calls cudaFree, so waiting here is in time.
  void remove(std::uintptr_t start) {
    std::unique_lock lock(mutex_);
    if (freed_since_snapshot_) freed_since_snapshot_->insert(start);
    const auto node = segments_.extract(start);
    lock.unlock();
    if (node && node.mapped().registered) deregister_gpu_memory(pointer_to(start));
  }

  std::mutex mutex_;
  std::map<std::uintptr_t, Segment> segments_;
  std::optional<std::set<std::uintptr_t>> freed_since_snapshot_{std::in_place};
};

}  // namespace

void share_cuda_segment(const void* data) {
  // Before the allocator has devices, a tracker would be attached to none.
  if (data == nullptr || !caching::get()->initialized()) return;
  static auto* const table = new SegmentTable;  // A tracker cannot be detached.
  table->share(reinterpret_cast<std::uintptr_t>(data));
}

}  // namespace unisono::pytorch

#else

void unisono::pytorch::share_cuda_segment(const void* /*data*/) {}

#endif
