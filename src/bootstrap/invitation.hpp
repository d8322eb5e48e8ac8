#pragma once

#include <string>

#include "unisono/settings.hpp"
#include "unisono/store.hpp"
#include "unisono/unique_id.hpp"

namespace unisono::bootstrap {

/// All that a rank needs to find its peers. Its rank and size have been checked.
struct Invitation {
  std::string job;  ///< The same on all ranks of a communicator, and on no others of this host.
  int rank = 0;
  int size = 1;
};

/// From the launcher's variables. The nth call of each process names the same communicator.
Invitation invitation_from_env();
Invitation invitation_from_id(const UniqueId& id, int rank, int size);
Invitation invitation_from_store(Store& store, int rank, int size, const Settings& settings);

}  // namespace unisono::bootstrap
