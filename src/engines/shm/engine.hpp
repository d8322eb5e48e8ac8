#pragma once

#include "core/board.hpp"
#include "engines/shm/folder.hpp"
#include "engines/shm/peer_memory.hpp"
#include "engines/shm/pipeline.hpp"

namespace unisono::shm {

/// Collectives through host memory. A small input is posted with its record, and each rank then
/// works out its own result. All else goes through the Pipeline.
class Engine {
 public:
  static std::size_t area_bytes(int size) { return Pipeline::area_bytes(size); }

  Engine(bootstrap::Team& team, std::byte* area)
      : rank_(team.rank()),
        size_(team.size()),
        memory_(team),
        folder_(size_),
        pipeline_(team, area, memory_, folder_) {}

  /// Fills the entry of a host task. Returns whether its input has to be staged.
  bool describe(const core::Task& task, core::Entry& entry, core::RecordWriter& writer) const;

  void run_eager(const core::Agreed& call);

  Pipeline& pipeline() { return pipeline_; }

 private:
  int rank_;
  int size_;
  PeerMemory memory_;
  Folder folder_;
  Pipeline pipeline_;
};

}  // namespace unisono::shm
