#pragma once

#include <sys/types.h>

namespace unisono::cli {

/// Forks, and returns 0 in the child.
pid_t start_child();

/// Makes this process the parent of any descendant whose own parent ends, so that none escapes.
void adopt_orphans();

/// Has `signal` sent to this process when `parent` ends, or now if it has.
void signal_on_death_of(pid_t parent, int signal);

/// Returns how many of them are children of this process and could be sent the signal.
int signal_descendants(int signal);

/// Returns when all descendants are gone, but for those that this user may not signal.
void kill_descendants();

/// A wait status as a shell gives it: the exit code, or 128 plus the signal.
int exit_code_of(int status);

}  // namespace unisono::cli
