#include "unisono/group.hpp"

#include <algorithm>

#include "bindings.hpp"
#include "communicator.hpp"
#include "gil.hpp"
#include "work.hpp"

namespace unisono::python {
namespace {

using namespace nb::literals;

PyCommunicator& communicator_in(nb::handle object) { return *nb::inst_ptr<PyCommunicator>(object); }

/// unisono.Group. As in C++, a bad call is reported when the group is issued.
class PyGroup {
 public:
  PyGroup() = default;
  PyGroup(const PyGroup&) = delete;

  void add(nb::handle communicator, const RawCall& raw) {
    const auto same = [&](nb::handle other) { return other.is(communicator); };
    if (is_collective(raw.kind) && std::ranges::none_of(members_.awaited, same)) {
      members_.awaited.push_back(nb::borrow(communicator));
    }
    try {
      PyCommunicator& target = communicator_in(communicator);
      auto call = target.prepare_deferred(raw);
      members_.newest_first.push_front(
          {nb::borrow(communicator), &target.native(), std::move(call)});
    } catch (...) {
      const nb::object error = to_python(std::current_exception());
      if (!nb::isinstance(error, PyExc_Exception)) throw;
      if (!members_.refusal) members_.refusal = error;
    }
  }

  void run() {
    const HeldCalls calls = take();
    without_gil([&] { group_of(calls).run(); });
  }

  nb::object start() {
    return PyWork::issue(take(), [](const HeldCalls& calls) { return group_of(calls).start(); });
  }

  /// Runs the calls; or, after an exception, has the peers' calls fail with it.
  void exit(nb::handle exception) {
    if (exception.is_none()) return run();
    tell_peers(std::exchange(members_, {}), exception);
  }

 private:
  struct Members {
    HeldCalls newest_first;
    std::vector<nb::object> awaited;  ///< The communicators whose peers wait for a collective.
    nb::object refusal;
  };

  static void tell_peers(const Members& members, nb::handle error) {
    for (const nb::object& communicator : members.awaited) {
      communicator_in(communicator).tell_peers(error);
    }
  }

  static Group group_of(const HeldCalls& calls) {
    Group group;
    for (const HeldCall& held : calls) group.on(*held.native).submit(held.call->call());
    return group;
  }

  HeldCalls take() {
    Members members = std::exchange(members_, {});
    if (members.refusal) {
      tell_peers(members, members.refusal);
      throw_in_python(members.refusal);
    }
    members.newest_first.reverse();
    return std::move(members.newest_first);
  }

  Members members_;
};

class Adder final : public CallTarget {
 public:
  Adder(nb::handle_t<PyGroup> group, nb::handle_t<PyCommunicator> communicator)
      : group_(nb::borrow(group)), communicator_(nb::borrow(communicator)) {}

  nb::object submit(const RawCall& raw) override {
    nb::inst_ptr<PyGroup>(group_)->add(communicator_, raw);
    return nb::none();
  }

 private:
  nb::object group_;
  nb::object communicator_;
};

}  // namespace

void bind_group(nb::module_& module) {
  const nb::class_<Adder, CallTarget> adder(module, "_Adder", nb::is_final());
  nb::class_<PyGroup>(module, "Group", nb::is_final(),
                      "Calls that are issued together; none waits for another.")
      .def(nb::init<>())
      .def(
          "on",
          [](nb::handle_t<PyGroup> self, nb::handle_t<PyCommunicator> communicator) {
            return Adder(self, communicator);
          },
          "communicator"_a, "The communicator's calls in a form that adds them to the group.")
      .def("run", &PyGroup::run, "Issues the calls and returns as synchronous calls do.")
      .def("start", &PyGroup::start, "Issues the calls and returns a Work at once.")
      .def("__enter__", [](nb::object self) { return self; })
      .def(
          "__exit__",
          [](PyGroup& self, nb::handle /*type*/, nb::handle exception, nb::handle /*traceback*/) {
            self.exit(exception);
          },
          nb::arg().none(), nb::arg().none(), nb::arg().none());
}

}  // namespace unisono::python
