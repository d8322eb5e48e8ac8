#pragma once

namespace unisono::device {

/// A positive number that grows in the child at each fork. Unlike getpid it costs no system call.
int fork_generation();

}  // namespace unisono::device
