#pragma once

#include <string>
#include <thread>
#include <vector>

#include "bootstrap/file_descriptor.hpp"

namespace unisono::cli {

struct Pipe {
  Pipe();
  bootstrap::FileDescriptor reader;
  bootstrap::FileDescriptor writer;
};

/// Copies the ranks' output to the launcher's, in whole lines that each start with "[RANK] ".
/// It has a thread of its own, so that a reader who stalls does not keep signals from the ranks.
class Labeller {
 public:
  ~Labeller() { finish(); }

  /// The descriptor to which `rank` writes what is meant for `destination`.
  bootstrap::FileDescriptor open(int rank, int destination);

  void start();
  /// Returns when all that was written so far has been copied.
  void finish();

 private:
  struct Source {
    bootstrap::FileDescriptor pipe;
    int destination;
    std::string label;
    std::string unfinished_line{};
  };

  void copy_all();
  static void copy_some(Source& source);
  static void close(Source& source);

  std::vector<Source> sources_;
  Pipe running_;
  std::thread thread_;
};

}  // namespace unisono::cli
