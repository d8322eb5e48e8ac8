#include "support/host_steps.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <stdexcept>
#include <vector>

#include "support/small_floats.hpp"

namespace unisono::testing {
namespace {

using reduce::StepKind;
using reduce::StepList;

template <class T>
T read(const void* address) {
  T value{};
  std::memcpy(&value, address, sizeof(T));
  return value;
}

reduce::ScaleBits bits_of(const reduce::Scale& scale, DataType type) {
  if (scale.address == nullptr) return scale.bits;
  if (type == DataType::float64 || type == DataType::complex128) {
    return read<reduce::ScaleBits>(scale.address);
  }
  if (type == DataType::float32 || type == DataType::complex64) {
    return std::bit_cast<reduce::ScaleBits>(double{read<float>(scale.address)});
  }
  // Integers wrap, so their sign needs no extending.
  reduce::ScaleBits bits = 0;
  std::memcpy(&bits, scale.address, std::min(size_of(type), sizeof bits));
  if (!is_small_float(type)) return bits;
  return std::bit_cast<reduce::ScaleBits>(decode_small_float(type, static_cast<unsigned>(bits)));
}

void run_moves(const StepList& steps, const StepList::Step& step) {
  std::vector<std::vector<std::byte>> saved;
  for (const std::byte* source : steps.sources(step)) {
    saved.emplace_back(source, source + step.bytes);
  }
  const auto destinations = steps.destinations(step);
  for (std::size_t i = 0; i < destinations.size(); ++i) {
    std::memcpy(destinations[i], saved[step.kind == StepKind::swap ? i : 0].data(), step.bytes);
  }
}

void run_folds(const StepList& steps, const StepList::Step& step) {
  const reduce::FoldFunction fold = reduce::host_fold(step.type, step.op);
  if (fold == nullptr) throw std::invalid_argument("a step's operator does not suit its type");
  std::vector<reduce::ScaleBits> scales;
  for (const reduce::Scale& scale : steps.scales(step)) scales.push_back(bits_of(scale, step.type));

  const auto sources = steps.sources(step);
  const auto destinations = steps.destinations(step);
  if (step.kind == StepKind::fold) return fold({sources, destinations, step.bytes, scales.data()});

  // Last to first, so that a scan in place overwrites only sources that it is done with.
  const std::size_t first = step.kind == StepKind::exclusive_scan ? 1 : 0;
  for (std::size_t i = destinations.size(); i-- > first;) {
    fold({sources.first(i + 1 - first), destinations.subspan(i, 1), step.bytes, scales.data()});
  }
}

}  // namespace

void run_steps_on_host(const StepList& steps) {
  for (const StepList::Step& step : steps.steps()) {
    if (step.bytes == 0 || step.source_count == 0) continue;
    if (step.kind == StepKind::copy || step.kind == StepKind::swap) {
      run_moves(steps, step);
    } else {
      run_folds(steps, step);
    }
  }
}

}  // namespace unisono::testing
