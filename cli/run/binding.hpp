#pragma once

#include <vector>

namespace unisono::cli {

using Cpus = std::vector<int>;

/// The hardware threads that this process may use, core by core and socket by socket.
std::vector<Cpus> allowed_cores();

/// A rank's part of them: whole cores if there are enough, else threads, else one that it shares.
Cpus share_of(const std::vector<Cpus>& cores, int rank, int size);

/// Confines this process and its later children.
void bind_to(const Cpus& cpus);

}  // namespace unisono::cli
