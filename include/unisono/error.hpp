#pragma once

#include <stdexcept>
#include <string>

#include "unisono/export.hpp"

namespace unisono {

/// The base of all that the library throws.
class UNISONO_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A bad argument or setting on this rank. No buffer has changed; the communicator still works.
class UNISONO_API InvalidArgument : public Error {
 public:
  using Error::Error;
};

/// Ranks made different calls, or a peer's call had a bad argument. No buffer has changed; the
/// communicator still works.
class UNISONO_API MismatchError : public Error {
 public:
  using Error::Error;
};

/// A peer died, left, aborted or stalled.
class UNISONO_API PeerError : public Error {
 public:
  PeerError(int rank, const std::string& message) : Error(message), rank_(rank) {}

  /// The rank at fault, or -1 if no single one is.
  [[nodiscard]] int rank() const noexcept { return rank_; }

 private:
  int rank_;
};

/// A peer made no progress for the whole time-out.
class UNISONO_API TimeoutError : public PeerError {
 public:
  using PeerError::PeerError;
};

/// This rank aborted or closed the communicator.
class UNISONO_API AbortedError : public Error {
 public:
  using Error::Error;
};

/// CUDA is absent, or one of its calls failed.
class UNISONO_API DeviceError : public Error {
 public:
  using Error::Error;
};

/// Host or GPU memory ran out.
class UNISONO_API OutOfMemory : public Error {
 public:
  using Error::Error;
};

}  // namespace unisono
