#include "unisono/generator.hpp"

#include <fmt/core.h>

#include <bit>

#include "device/random/cursor.hpp"
#include "device/random/gpu_kernels.hpp"
#include "device/random/host_fill.hpp"
#include "device/runtime.hpp"
#include "unisono/error.hpp"

namespace unisono {
namespace {

using detail::is_integer;
using random::Fill;

template <class... Arguments>
[[noreturn]] void refuse(const char* call, fmt::format_string<Arguments...> format,
                         Arguments&&... arguments) {
  throw InvalidArgument(
      fmt::format("{}: {}", call, fmt::format(format, std::forward<Arguments>(arguments)...)));
}

void check_integer(const char* call, DataType type) {
  if (!is_integer(type)) refuse(call, "needs an integer type, not {}", name_of(type));
}

bool holds(DataType type, std::int64_t value) {
  const bool is_signed = type == DataType::int8 || type == DataType::int16 ||
                         type == DataType::int32 || type == DataType::int64;
  if (value < 0 && !is_signed) return false;
  const auto magnitude = static_cast<std::uint64_t>(value < 0 ? ~value : value);
  return magnitude <= ~std::uint64_t{0} >> (64 - 8 * size_of(type) + (is_signed ? 1 : 0));
}

std::uint64_t bits_of_one(DataType type) {
  if (type == DataType::boolean || is_integer(type)) return 1;
  switch (type) {
    case DataType::float16:
      return 0x3C00;
    case DataType::bfloat16:
      return 0x3F80;
    case DataType::float32:
      return std::bit_cast<std::uint32_t>(1.0F);
    case DataType::float64:
      return std::bit_cast<std::uint64_t>(1.0);
    default:
      refuse("bernoulli", "needs bool, an integer, float16, bfloat16, float32 or float64, not {}",
             name_of(type));
  }
}

/// Half-precision values are made as floats.
template <template <class> class Distribution>
Fill::Distribution of_floats(DataType type, double first, double second) {
  if (type == DataType::float64) return Distribution<double>(first, second, type);
  return Distribution<float>(first, second, type);
}

/// Checks the buffer, and says where it is.
Device device_of(const char* call, const Buffer& out) {
  device::Runtime& runtime = device::runtime();
  if (out.count == 0) {
    // An empty shard of a captured fill must advance at each replay too.
    return Device::cuda(out.gpu ? runtime.current_device().value_or(-1) : -1);
  }
  if (out.data == nullptr) refuse(call, "the buffer is null, but its count is {}", out.count);
  if (reinterpret_cast<std::uintptr_t>(out.data) % size_of(out.type) != 0) {
    refuse(call, "the buffer is not aligned to its {}-byte elements", size_of(out.type));
  }
  if (out.gpu) {
    if (const auto index = runtime.device_of(out.data)) return Device::cuda(*index);
    refuse(call, "the buffer is not GPU memory, but was passed as such");
  }
  if (runtime.host_cannot_access(out.data)) {
    refuse(call, "the buffer is GPU memory; pass it with its stream, as on_gpu(buffer, stream)");
  }
  return Device::cpu();
}

void fill(random::Cursor& cursor, const char* call, const Buffer& out, std::optional<Shard> shard,
          const Fill::Distribution& distribution) {
  const Shard whole = shard.value_or(Shard{0, out.count});
  if (whole.first > whole.total || out.count > whole.total - whole.first) {
    refuse(call, "a shard of {} elements from element {} does not fit in a total of {}", out.count,
           whole.first, whole.total);
  }
  const Fill request{out.data, out.type, distribution};
  cursor.take(whole, out.count, device_of(call, out), out.stream, [&](const Draws& draws) {
    if (out.count == 0) return;
    if (out.gpu) return random::gpu_kernels().fill(request, draws, out.stream);
    random::fill_on_host(request, draws);
  });
}

}  // namespace

Generator::Generator(std::uint64_t seed, std::uint64_t stream, Device device)
    : cursor_(std::make_unique<random::Cursor>(GeneratorState{seed, stream, 0}, device)) {}
Generator::Generator(Generator&& other) noexcept = default;
Generator& Generator::operator=(Generator&& other) noexcept = default;
Generator::~Generator() = default;

void Generator::bits(Buffer out, std::optional<Shard> shard) {
  check_integer("bits", out.type);
  Fill::Distribution distribution = random::Bits<std::uint32_t>{};
  if (size_of(out.type) == sizeof(std::uint64_t)) distribution = random::Bits<std::uint64_t>{};
  fill(cursor(), "bits", out, shard, distribution);
}

void Generator::integers(Buffer out, std::int64_t low, std::int64_t high,
                         std::optional<Shard> shard) {
  check_integer("integers", out.type);
  Fill::Distribution distribution = random::WideIntegers(low, high);
  if (!holds(out.type, low) || !holds(out.type, high - 1)) {
    refuse("integers", "[{}, {}) does not fit in {}", low, high, name_of(out.type));
  }
  if (static_cast<std::uint64_t>(high) - low <= random::Integers::max_range) {
    distribution = random::Integers(low, high);
  }
  fill(cursor(), "integers", out, shard, distribution);
}

void Generator::uniform(Buffer out, double low, double high, std::optional<Shard> shard) {
  const bool is_unit = out.type == DataType::float32 && low == 0 && high == 1;
  fill(cursor(), "uniform", out, shard,
       is_unit ? random::UnitFloats{} : of_floats<random::Uniform>(out.type, low, high));
}

void Generator::normal(Buffer out, double mean, double stddev, std::optional<Shard> shard) {
  fill(cursor(), "normal", out, shard, of_floats<random::Normal>(out.type, mean, stddev));
}

void Generator::bernoulli(Buffer out, double probability, std::optional<Shard> shard) {
  fill(cursor(), "bernoulli", out, shard,
       random::ZeroOrOne{{}, random::Bernoulli(probability), bits_of_one(out.type)});
}

GeneratorState Generator::state() const { return cursor().state(); }
void Generator::set_offset(std::uint64_t offset) { cursor().set_offset(offset); }
void Generator::set_state(const GeneratorState& state) { cursor().set_state(state); }
Device Generator::device() const { return cursor().device(); }

random::Cursor& Generator::cursor() const {
  if (!cursor_) throw InvalidArgument("this generator was moved from");
  return *cursor_;
}

ParallelGenerator::ParallelGenerator(std::uint64_t seed, std::uint64_t stream, Device device)
    : Generator(seed, stream, device), device_(device) {}

void ParallelGenerator::draw(std::uint64_t count, StreamView stream,
                             const std::function<void(const Draws&)>& launch) {
  if (!launch) refuse("draw", "the function to call is empty");
  cursor().take({0, count}, count, device_, stream, launch);
}

}  // namespace unisono
