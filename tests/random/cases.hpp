#pragma once

#include <cstring>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "support/small_floats.hpp"
#include "unisono/draws.hpp"

namespace unisono::testing {

using Bytes = std::vector<std::uint8_t>;

/// One distribution in one type.
struct FillCase {
  std::string name;
  DataType type;
  std::function<void(Generator&, Buffer, std::optional<Shard>)> fill;
  /// An element's bits, made one at a time through the header for users' kernels.
  std::function<std::uint64_t(const Draws&, std::uint64_t)> element;

  [[nodiscard]] Bytes filled(Generator& generator, std::size_t count,
                             std::optional<Shard> shard = {}) const {
    Bytes bytes(count * size_of(type));
    fill(generator, Buffer(bytes.data(), count, type), shard);
    return bytes;
  }
};

inline std::uint64_t float_bits(DataType type, double value) {
  if (type == DataType::float64) return std::bit_cast<std::uint64_t>(value);
  if (type == DataType::float32) return std::bit_cast<std::uint32_t>(static_cast<float>(value));
  return encode_small_float(type, value);
}

inline std::vector<FillCase> all_fill_cases() {
  using enum DataType;
  using namespace random;
  std::vector<FillCase> cases;
  const auto add = [&](const char* name, DataType type, auto fill, auto element) {
    cases.push_back({name + (" " + std::string(name_of(type))), type, fill, element});
  };
  const auto add_integers = [&](DataType type, std::int64_t low, std::int64_t high, auto model) {
    add(
        "integers", type,
        [=](Generator& from, Buffer out, auto shard) { from.integers(out, low, high, shard); },
        [=](const Draws& draws, auto i) { return draws.at(i, decltype(model)(low, high)); });
  };

  for (const DataType type : {int8, uint16, uint32, int64}) {
    add(
        "bits", type, [](Generator& from, Buffer out, auto shard) { from.bits(out, shard); },
        [=](const Draws& draws, auto i) {
          return type == int64 ? draws.at(i, Bits<std::uint64_t>{}) : draws.at(i, Bits<>{});
        });
    add_integers(type, type == int8 || type == int64 ? -100 : 3, 111, Integers(0, 1));
  }
  add_integers(int64, -(std::int64_t{3} << 61U), std::int64_t{3} << 61U, WideIntegers(0, 1));

  for (const DataType type : {boolean, float16, bfloat16, int32, float32, float64}) {
    const std::uint64_t one = type == boolean || type == int32 ? 1 : float_bits(type, 1);
    add(
        "bernoulli", type,
        [](Generator& from, Buffer out, auto shard) { from.bernoulli(out, 0.3, shard); },
        [=](const Draws& draws, auto i) { return draws.at(i, Bernoulli(0.3)) ? one : 0; });
  }

  add(
      "unit uniform", float32,
      [](Generator& from, Buffer out, auto shard) { from.uniform(out, 0, 1, shard); },
      [](const Draws& draws, auto i) {
        return float_bits(float32, draws.at(i, Uniform<float>(0, 1)));
      });
  for (const DataType type : {float16, bfloat16, float32, float64}) {
    add(
        "uniform", type,
        [](Generator& from, Buffer out, auto shard) { from.uniform(out, -0.7, 2.3, shard); },
        [=](const Draws& draws, auto i) {
          return float_bits(type, type == float64 ? draws.at(i, Uniform<double>(-0.7, 2.3))
                                                  : draws.at(i, Uniform<float>(-0.7, 2.3, type)));
        });
    add(
        "normal", type,
        [](Generator& from, Buffer out, auto shard) { from.normal(out, 0.1, 1.7, shard); },
        [=](const Draws& draws, auto i) {
          return float_bits(type, type == float64 ? draws.at(i, Normal<double>(0.1, 1.7))
                                                  : draws.at(i, Normal<float>(0.1, 1.7)));
        });
  }
  return cases;
}

/// The first index at which two lists of one size differ, or -1.
template <class T>
std::ptrdiff_t first_difference(const std::vector<T>& found, const std::vector<T>& expected) {
  const auto place = std::mismatch(found.begin(), found.end(), expected.begin()).first;
  return place == found.end() ? -1 : place - found.begin();
}

inline Generator generator_at(const GeneratorState& state) {
  Generator generator(0);
  generator.set_state(state);
  return generator;
}

}  // namespace unisono::testing
