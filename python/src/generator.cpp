#include "unisono/generator.hpp"

#include "arguments.hpp"
#include "array.hpp"
#include "bindings.hpp"
#include "gil.hpp"
#include "stream.hpp"
#include "unisono/device_guard.hpp"

namespace unisono::python {
namespace {

using namespace nb::literals;

std::uint64_t to_unsigned(nb::handle value, const char* name) {
  std::uint64_t result = 0;
  if (PyIndex_Check(value.ptr()) == 0 || !nb::try_cast(value, result)) {
    refuse(name, "an integer from 0 to 2**64 - 1", value);
  }
  return result;
}

std::optional<Shard> to_shard(nb::handle shard) {
  if (shard.is_none()) return std::nullopt;
  const auto numbers = to_integers<std::uint64_t>(shard, "shard");
  if (numbers.size() != 2) refuse("shard", "a pair (first, total)", shard);
  return Shard{numbers[0], numbers[1]};
}

/// Calls one of the generator's fills on `out`, and returns that.
template <auto method, class... Parameters>
nb::object fill(Generator& self, nb::handle out, Parameters... parameters, nb::handle shard,
                nb::handle stream) {
  const Array array(out, "out", Access::write, to_stream(stream));
  const std::optional<Shard> part = to_shard(shard);
  without_gil([&] {
    // The library cannot tell an empty array's GPU from its address.
    const DeviceGuard guard(array.buffer().count == 0 ? array.device() : Device::cpu());
    (self.*method)(array.buffer(), parameters..., part);
  });
  return nb::borrow(out);
}

GeneratorState state_of(const Generator& self) {
  GeneratorState state;
  without_gil([&] { state = self.state(); });
  return state;
}

nb::bytes save(const Generator& self) {
  const auto saved = state_of(self).save();
  return nb::bytes(saved.data(), saved.size());
}

GeneratorState to_state(const nb::bytes& saved) {
  return GeneratorState::load({static_cast<const std::byte*>(saved.data()), saved.size()});
}

void restore(Generator& self, const nb::bytes& saved) {
  const GeneratorState state = to_state(saved);
  without_gil([&] { self.set_state(state); });
}

void bind_fills(nb::class_<Generator>& generator) {
  const auto add = [&](const char* name, auto function, const char* help, auto... parameters) {
    generator.def(name, function, "out"_a.none(), parameters..., nb::kw_only(),
                  "shard"_a = nb::none(), "stream"_a = nb::none(), help);
  };
  add("bits", &fill<&Generator::bits>, "Fills an integer array with random bits, and returns it.");
  add(
      "integers",
      [](Generator& self, nb::handle out, nb::handle low, nb::handle high, nb::handle shard,
         nb::handle stream) {
        return fill<&Generator::integers, std::int64_t, std::int64_t>(
            self, out, to_integer<std::int64_t>(low, "low"), to_integer<std::int64_t>(high, "high"),
            shard, stream);
      },
      "Fills an integer array with values in [low, high), and returns it.", "low"_a, "high"_a);
  add("uniform", &fill<&Generator::uniform, double, double>,
      "Fills a float array with values in [low, high), and returns it.", "low"_a = 0.0,
      "high"_a = 1.0);
  add("normal", &fill<&Generator::normal, double, double>,
      "Fills a float array with normal values, and returns it.", "mean"_a = 0.0, "std"_a = 1.0);
  add("bernoulli", &fill<&Generator::bernoulli, double>,
      "Fills an array with ones at probability `p`, else zeros, and returns it.", "p"_a = 0.5);
}

}  // namespace

void bind_generator(nb::module_& module) {
  nb::class_<Generator> generator(
      module, "Generator",
      "Philox random numbers that depend only on the seed, the stream and the position.",
      nb::is_final());
  generator
      .def(
          "__init__",
          [](Generator* self, nb::handle seed, nb::handle stream) {
            new (self) Generator(to_unsigned(seed, "seed"), to_unsigned(stream, "stream"));
          },
          "seed"_a.none(), "stream"_a = 0, "Give each rank the same seed and its own stream.")
      .def_prop_ro("seed", [](const Generator& self) { return state_of(self).seed; })
      .def_prop_ro("stream", [](const Generator& self) { return state_of(self).stream; })
      .def_prop_rw(
          "offset", [](const Generator& self) { return state_of(self).offset; },
          [](Generator& self, nb::handle value) {
            const std::uint64_t offset = to_unsigned(value, "offset");
            without_gil([&] { self.set_offset(offset); });
          },
          "The position of the next element.")
      .def("get_state", save, "The seed, stream and offset, as bytes that any machine can restore.")
      .def("set_state", restore, "state"_a, "Restores what `get_state` gave.")
      .def("__getstate__", save)
      .def("__setstate__",
           [](Generator* self, const nb::bytes& saved) {
             Generator restored(0);
             restored.set_state(to_state(saved));
             new (self) Generator(std::move(restored));
           })
      .def("__repr__", [](const Generator& self) {
        const GeneratorState state = state_of(self);
        return nb::str("<Generator seed={} stream={} offset={}>")
            .format(state.seed, state.stream, state.offset);
      });
  bind_fills(generator);
}

}  // namespace unisono::python
