#pragma once

#include <functional>

#include "bootstrap/file_descriptor.hpp"
#include "bootstrap/invitation.hpp"

namespace unisono::bootstrap {

/// Rank 0's side: hands `memory` to every other rank, and returns once all have adopted it. It
/// neither duplicates nor closes the descriptor, since a close drops the process's locks on it.
void host_ranks(const Invitation& invitation, const Settings& settings, int memory);

/// Another rank's side: gives rank 0's descriptor to `adopt`, and returns once all ranks have.
void visit_host(const Invitation& invitation, const Settings& settings,
                const std::function<void(FileDescriptor)>& adopt);

}  // namespace unisono::bootstrap
