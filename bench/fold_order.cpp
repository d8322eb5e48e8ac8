// Compares the library's order of summation, a chain, with a pairwise tree: speed on one core, and
// error against a sum in double. One loop runs both orders, so only the order differs.

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <cstring>
#include <random>
#include <vector>

#include "reduce/host_fold.hpp"

namespace {

using Sources = std::vector<std::vector<float>>;
using Line [[gnu::vector_size(64)]] = float;
constexpr std::size_t line_floats = sizeof(Line) / sizeof(float);

/// The sum of `count` sources from `first` on. A chain splits off the last; a tree, half.
template <bool is_tree, std::size_t count>
[[gnu::always_inline]] inline void sum_line(const std::vector<float>* first, std::size_t index,
                                            Line& total) {
  if constexpr (count == 1) {
    std::memcpy(&total, first->data() + index, sizeof(Line));
  } else {
    constexpr std::size_t left = is_tree ? count / 2 : count - 1;
    Line right;
    sum_line<is_tree, left>(first, index, total);
    sum_line<is_tree, count - left>(first + left, index, right);
    total += right;
  }
}

template <bool is_tree, std::size_t count>
void sum(const Sources& sources, std::vector<float>& output) {
  for (std::size_t index = 0; index < output.size(); index += line_floats) {
    Line total;
    sum_line<is_tree, count>(sources.data(), index, total);
    std::memcpy(&output[index], &total, sizeof(Line));
  }
}

void library_sum(const Sources& sources, std::vector<float>& output) {
  std::array<const std::byte*, 64> addresses{};
  std::ranges::transform(sources, addresses.begin(), [](const std::vector<float>& source) {
    return std::as_bytes(std::span(source)).data();
  });
  const auto bytes = std::as_writable_bytes(std::span(output));
  unisono::reduce::host_fold(unisono::DataType::float32, unisono::Op::sum)(
      {std::span(addresses).first(sources.size()), std::array{bytes.data()}, bytes.size()});
}

/// The root mean square error over that of the sums, in units of 2^-23.
double error_of(const Sources& sources, const std::vector<float>& output) {
  double errors = 0;
  double values = 0;
  for (std::size_t index = 0; index < output.size(); ++index) {
    double exact = 0;
    for (const std::vector<float>& source : sources) exact += source[index];
    errors += std::pow(output[index] - exact, 2);
    values += exact * exact;
  }
  return std::sqrt(errors / values) * 0x1p23;
}

template <std::size_t count>
void compare(std::size_t bytes) {
  std::mt19937 random(1);
  std::normal_distribution<float> normal;
  std::vector<float> output(bytes / sizeof(float));
  Sources sources(count, output);
  for (auto& source : sources) std::ranges::generate(source, [&] { return normal(random); });

  constexpr std::array orders{sum<false, count>, sum<true, count>, library_sum};
  std::array<std::array<double, 7>, orders.size()> rates{};
  const std::size_t calls = 1 + (64 << 20) / (count * bytes);
  for (std::size_t round = 0; round < rates[0].size(); ++round) {
    for (std::size_t order = 0; order < orders.size(); ++order) {
      const auto start = std::chrono::steady_clock::now();
      for (std::size_t i = 0; i < calls; ++i) orders[order](sources, output);
      const std::chrono::duration<double, std::nano> taken =
          std::chrono::steady_clock::now() - start;
      rates[order][round] = static_cast<double>(calls * count * bytes) / taken.count();
    }
  }

  fmt::print("{:7}{:9}", count, bytes);
  for (std::size_t order = 0; order < orders.size(); ++order) {
    std::ranges::sort(rates[order]);
    orders[order](sources, output);
    fmt::print("{:12.1f}{:7.2f}", rates[order][rates[order].size() / 2], error_of(sources, output));
  }
  fmt::print("\n");
}

}  // namespace

int main() {
  fmt::print("float32 sums of normal samples: GB/s read, and RMS relative error times 2^23\n");
  fmt::print("{:7}{:>9}{:>19}{:>19}{:>19}\n", "sources", "bytes", "chain", "tree", "library");
  for (const std::size_t bytes : {4 << 10, 64 << 10, 2 << 20}) {
    compare<8>(bytes);
    compare<64>(bytes);
  }
}
