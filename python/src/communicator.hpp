#pragma once

#include <memory>
#include <optional>

#include "calls.hpp"
#include "errors.hpp"
#include "unisono/communicator.hpp"

namespace unisono::python {

/// unisono.Communicator. Those that are still there when Python exits are closed then.
class PyCommunicator final : public CallTarget {
 public:
  /// The Python object that owns `native`.
  static nb::object adopt(Communicator native);
  ~PyCommunicator() override;

  [[nodiscard]] Communicator& native() { return *native_; }

  nb::object submit(const RawCall& raw) override { return run(raw, false); }
  nb::object run(const RawCall& raw, bool wait_for_gpu);
  nb::object start(const RawCall& raw);

  /// Reads a call that runs later, for a Work or a Group.
  [[nodiscard]] std::unique_ptr<PreparedCall> prepare_deferred(const RawCall& raw) const;

  /// Stands in for a collective that raised `error` here, so that the peers do not wait for it.
  void tell_peers(nb::handle error);

  /// Returns what `read` makes of a call's arguments; if it refuses, tells a collective's peers.
  template <class Read>
  auto read_or_tell_peers(bool collective, const Read& read) {
    try {
      return read();
    } catch (...) {
      if (collective) tell_peers(to_python(std::current_exception()));
      throw;
    }
  }

 private:
  explicit PyCommunicator(Communicator native);

  std::optional<Communicator> native_;
};

/// At exit: closes those that are left, or aborts them after an uncaught exception.
void close_all_communicators();

/// In a forked child: the parent's are not this process's to close.
void forget_communicators();

}  // namespace unisono::python
