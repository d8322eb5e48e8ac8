#pragma once

#include <torch/csrc/distributed/c10d/Store.hpp>

#include "unisono/communicator.hpp"

namespace unisono::pytorch {

/// Forms a communicator through torch's store, which may still hold the keys of earlier groups.
Communicator join(c10d::Store& store, int rank, int size, const Settings& settings);

}  // namespace unisono::pytorch
