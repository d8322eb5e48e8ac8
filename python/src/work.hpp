#pragma once

#include <forward_list>
#include <memory>

#include "prepared_call.hpp"
#include "unisono/communicator.hpp"

namespace unisono::python {

struct HeldCall {
  nb::object communicator;
  Communicator* native;  ///< Inside `communicator`.
  std::unique_ptr<PreparedCall> call;
};

using HeldCalls = std::forward_list<HeldCall>;

/// unisono.Work. It holds the arrays and communicators of its calls until they are done, also if
/// it is dropped before.
class PyWork {
 public:
  /// Issues `held` through `start`, which runs without the GIL.
  static nb::object issue(HeldCalls held, Work (*start)(const HeldCalls&));
  PyWork(PyWork&&) = default;
  ~PyWork();

  [[nodiscard]] Work& native() { return native_; }
  bool wait(nb::handle timeout, nb::handle stream);
  void synchronize();
  bool done();

 private:
  explicit PyWork(HeldCalls held);
  void release();

  Work native_;
  HeldCalls held_;
  unsigned generation_;
};

}  // namespace unisono::python
