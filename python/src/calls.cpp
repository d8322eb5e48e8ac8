#include "calls.hpp"

#include "bindings.hpp"

namespace unisono::python {
namespace {

// Arguments stay objects until PreparedCall reads them: a TypeError from nanobind's own
// conversion would leave the peers waiting.
using Any = nb::handle;
using Class = nb::class_<CallTarget>;

auto required(const char* name) { return nb::arg(name).none(); }
auto optional(const char* name) { return nb::arg(name) = nb::none(); }

void bind_reducing(Class& calls, CallKind kind, const char* doc) {
  calls.def(
      name_of(kind).data(),
      [kind](CallTarget& self, Any array, Any op, Any out, Any stream) {
        return self.submit({.kind = kind, .array = array, .out = out, .op = op, .stream = stream});
      },
      required("array"), required("op") = "sum", nb::kw_only(), optional("out"), optional("stream"),
      doc);
}

void bind_rooted_blocks(Class& calls, CallKind kind, const char* doc) {
  calls.def(
      name_of(kind).data(),
      [kind](CallTarget& self, Any array, Any out, Any root, Any counts, Any offsets, Any stream) {
        RawCall raw{.kind = kind, .array = array, .out = out, .peer = root, .stream = stream};
        (kind == CallKind::gather ? raw.output_counts : raw.input_counts) = counts;
        (kind == CallKind::gather ? raw.output_offsets : raw.input_offsets) = offsets;
        return self.submit(raw);
      },
      required("array"), optional("out"), required("root") = 0, nb::kw_only(), optional("counts"),
      optional("offsets"), optional("stream"), doc);
}

void bind_reductions(Class& calls) {
  bind_reducing(calls, CallKind::all_reduce, "Every rank gets the reduction of all arrays.");
  bind_reducing(calls, CallKind::inclusive_scan, "Rank r gets the reduction of ranks 0 to r.");
  bind_reducing(calls, CallKind::exclusive_scan,
                "Rank r gets the reduction of ranks 0 to r - 1; rank 0's output is left alone.");
  calls.def(
      "all_reduce_parts",
      [](CallTarget& self, Any arrays, Any op, Any streams) {
        return self.submit(
            {.kind = CallKind::all_reduce, .parts = arrays, .op = op, .stream = streams});
      },
      required("arrays"), required("op") = "sum", nb::kw_only(), optional("streams"),
      "Reduces several arrays of each rank in place, as if each were a rank of its own.");
  calls.def(
      "reduce",
      [](CallTarget& self, Any array, Any root, Any op, Any out, Any stream) {
        return self.submit({.kind = CallKind::reduce,
                            .array = array,
                            .out = out,
                            .op = op,
                            .peer = root,
                            .stream = stream});
      },
      required("array"), required("root") = 0, required("op") = "sum", nb::kw_only(),
      optional("out"), optional("stream"), "The root gets the reduction of all arrays.");
  calls.def(
      "reduce_scatter",
      [](CallTarget& self, Any array, Any out, Any op, Any counts, Any offsets, Any stream) {
        return self.submit({.kind = CallKind::reduce_scatter,
                            .array = array,
                            .out = out,
                            .op = op,
                            .input_counts = counts,
                            .input_offsets = offsets,
                            .stream = stream});
      },
      required("array"), optional("out"), required("op") = "sum", nb::kw_only(), optional("counts"),
      optional("offsets"), optional("stream"),
      "Rank r gets the reduction of block r of all arrays; without `out`, in that block.");
}

void bind_copies(Class& calls) {
  calls.def(
      "broadcast",
      [](CallTarget& self, Any array, Any root, Any out, Any stream) {
        return self.submit({.kind = CallKind::broadcast,
                            .array = array,
                            .out = out,
                            .peer = root,
                            .stream = stream});
      },
      required("array"), required("root") = 0, nb::kw_only(), optional("out"), optional("stream"),
      "Every rank gets the root's array.");
  calls.def(
      "all_gather",
      [](CallTarget& self, Any array, Any out, Any counts, Any offsets, Any stream) {
        return self.submit({.kind = CallKind::all_gather,
                            .array = array,
                            .out = out,
                            .output_counts = counts,
                            .output_offsets = offsets,
                            .stream = stream});
      },
      required("array"), optional("out"), nb::kw_only(), optional("counts"), optional("offsets"),
      optional("stream"),
      "Block r of every `out` gets rank r's array; without `out`, rank r brings block r.");
  bind_rooted_blocks(calls, CallKind::gather, "Block r of the root's `out` gets rank r's array.");
  bind_rooted_blocks(calls, CallKind::scatter, "Rank r gets block r of the root's array.");
  calls.def(
      "all_to_all",
      [](CallTarget& self, Any array, Any out, Any counts, Any offsets, Any out_counts,
         Any out_offsets, Any stream) {
        return self.submit({.kind = CallKind::all_to_all,
                            .array = array,
                            .out = out,
                            .input_counts = counts,
                            .input_offsets = offsets,
                            .output_counts = out_counts,
                            .output_offsets = out_offsets,
                            .stream = stream});
      },
      required("array"), optional("out"), nb::kw_only(), optional("counts"), optional("offsets"),
      optional("out_counts"), optional("out_offsets"), optional("stream"),
      "Block s of rank r's output gets block r of rank s's array.");
}

void bind_messages(Class& calls) {
  const auto message = [](CallKind kind) {
    return [kind](CallTarget& self, Any array, Any peer, Any tag, Any stream) {
      return self.submit(
          {.kind = kind, .array = array, .peer = peer, .tag = tag, .stream = stream});
    };
  };
  calls.def("send", message(CallKind::send), required("array"), required("destination"),
            required("tag") = 0, nb::kw_only(), optional("stream"),
            "Messages with one source and tag arrive in the order sent.");
  calls.def("recv", message(CallKind::recv), required("array"), required("source") = any_source,
            required("tag") = 0, nb::kw_only(), optional("stream"),
            "The message must have the array's count and type. A Communicator returns the sender.");
}

}  // namespace

void bind_calls(nb::module_& module) {
  module.attr("ANY_SOURCE") = any_source;
  Class calls(module, "Calls", nb::is_generic(),
              "Every operation by name. Without `out`, a call works in place.");
  calls.def(
      "barrier", [](CallTarget& self) { return self.submit({}); }, "Waits for all ranks.");
  bind_reductions(calls);
  bind_copies(calls);
  bind_messages(calls);
}

}  // namespace unisono::python
