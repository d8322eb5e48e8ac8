#include "work.hpp"

#include "arguments.hpp"
#include "bindings.hpp"
#include "courier.hpp"
#include "errors.hpp"
#include "gil.hpp"
#include "stream.hpp"

namespace unisono::python {
namespace {

using namespace nb::literals;

template <void (Work::*subscribe)(Work::Callback) const>
void call_back(nb::handle_t<PyWork> self, nb::callable callback) {
  const Work::Callback delivery = courier::deliver(
      [work = nb::borrow(self), function = std::move(callback)] { function(work); });
  const Work& native = nb::inst_ptr<PyWork>(self)->native();
  without_gil([&] { (native.*subscribe)(delivery); });
}

}  // namespace

PyWork::PyWork(HeldCalls held) : held_(std::move(held)), generation_(courier::generation()) {}

nb::object PyWork::issue(HeldCalls held, Work (*start)(const HeldCalls&)) {
  PyWork work(std::move(held));
  without_gil([&] { work.native_ = start(work.held_); });
  return nb::cast(std::move(work));
}

PyWork::~PyWork() {
  if (held_.empty() || generation_ != courier::generation() || native_.done()) return;
  const Work::Callback delivery =
      courier::deliver([held = std::make_shared<HeldCalls>(std::move(held_))] {});
  clean_up_without_gil([&] { native_.on_done(delivery); });
}

bool PyWork::wait(nb::handle timeout, nb::handle stream) {
  const std::optional<StreamView> other_stream = to_stream(stream);
  const bool limited = !timeout.is_none();
  const auto patience = limited ? to_duration(timeout, "timeout") : std::chrono::nanoseconds();
  bool finished = true;
  without_gil([&] {
    if (limited) finished = native_.wait_for(patience);
    if (finished && other_stream) native_.wait(*other_stream);
    if (!limited && !other_stream) native_.wait();
  });
  // Once their own streams wait for the work, a framework may reuse the arrays' memory.
  if (finished && (!other_stream || native_.done())) release();
  return finished;
}

void PyWork::synchronize() {
  without_gil([&] { native_.synchronize(); });
  release();
}

bool PyWork::done() {
  const bool finished = native_.done();
  if (finished) release();
  return finished;
}

// Freeing an array can let another thread in, which must find the list whole.
void PyWork::release() { const HeldCalls released = std::exchange(held_, {}); }

void bind_work(nb::module_& module) {
  nb::class_<PyWork>(module, "Work", nb::is_final(), nb::pooled(),
                     "An asynchronous call or group. It goes on also if this handle is dropped.")
      .def("wait", &PyWork::wait, "timeout"_a = nb::none(), nb::kw_only(), "stream"_a = nb::none(),
           "Leaves things as a synchronous call does. False if `timeout` passed first.")
      .def("synchronize", &PyWork::synchronize, "Waits until the GPU has finished too.")
      .def("done", &PyWork::done, "Whether the work has finished, on the GPU too, or failed.")
      .def(
          "exception",
          [](PyWork& self) {
            const std::exception_ptr error = self.native().error();
            return error ? to_python(error) : nb::none();
          },
          "Why the work failed, or None if it has not.")
      .def_prop_ro(
          "source",
          [](PyWork& self) {
            const int source = self.native().source();
            return source < 0 ? nb::none() : nb::cast(source);
          },
          "The sender of a finished receive, else None.")
      .def("on_done", call_back<&Work::on_done>, "callback"_a,
           "Calls `callback(work)` on a background thread when `done` turns true.")
      .def("on_queued", call_back<&Work::on_queued>, "callback"_a,
           "The same, as soon as `wait` would not block.");
}

}  // namespace unisono::python
