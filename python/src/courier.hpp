#pragma once

#include <functional>

#include "unisono/work.hpp"

/// The one thread that takes the GIL on behalf of finished work, so that the library's threads
/// never wait for Python. It starts when first needed. Call all of this with the GIL.
namespace unisono::python::courier {

/// The callback that has `task` run, and destroyed, with the GIL. It must be called exactly once.
Work::Callback deliver(std::function<void()> task);

/// Runs the tasks that are due and ends the thread. Later tasks are neither run nor destroyed.
void stop();

/// In a forked child, which has no such thread.
void forget();

/// Changes in a forked child.
unsigned generation();

}  // namespace unisono::python::courier
