// Seeds are fixed, so nothing here is flaky. A sound generator passes each check with a chance
// above 0.9999.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "random/cases.hpp"

namespace unisono::testing {
namespace {

constexpr std::size_t samples = 1 << 20;
constexpr double deviations = 4.5;

/// Values that should be independent and uniform in [0, 1).
using Fractions = std::vector<double>;

template <class Real>
Fractions uniform_fractions(Generator&& generator) {
  std::vector<Real> values(samples);
  generator.uniform(values);
  return {values.begin(), values.end()};
}

double normal_cdf(double value) { return std::erfc(-value / std::numbers::sqrt2) / 2; }

template <class Real>
Fractions normal_fractions(Generator&& generator) {
  std::vector<Real> values(samples);
  generator.normal(values, 3, 2);
  Fractions fractions;
  for (const double value : values) fractions.push_back(normal_cdf((value - 3) / 2));
  return fractions;
}

/// Chi-squared, in both directions, by Wilson and Hilferty's cube root.
void expect_even(const std::vector<std::size_t>& counts) {
  const auto bins = static_cast<double>(counts.size());
  double total = 0;
  double squares = 0;
  for (const auto count : counts) {
    total += static_cast<double>(count);
    squares += static_cast<double>(count * count);
  }
  const double variance = 2 / (9 * (bins - 1));
  EXPECT_NEAR(std::cbrt((squares * bins / total - total) / (bins - 1)), 1 - variance,
              deviations * std::sqrt(variance));
}

void expect_binomial(std::size_t hits, std::size_t trials, double chance) {
  const double mean = static_cast<double>(trials) * chance;
  EXPECT_NEAR(static_cast<double>(hits), mean, deviations * std::sqrt(mean * (1 - chance)));
}

std::size_t bin_of(double fraction, int bins) { return static_cast<std::size_t>(fraction * bins); }

/// Of first[i] and second[i + lag], for every `stride`th i: evenly spread over a square, and
/// uncorrelated.
void expect_independent(const Fractions& first, const Fractions& second, std::size_t lag = 0,
                        std::size_t stride = 1) {
  constexpr int side = 64;
  std::vector<std::size_t> counts(std::size_t{side} * side);
  double products = 0;
  double pairs = 0;
  for (std::size_t i = 0; i + lag < first.size(); i += stride, ++pairs) {
    ++counts.at(bin_of(first[i], side) * side + bin_of(second[i + lag], side));
    products += (first[i] - 0.5) * (second[i + lag] - 0.5);
  }
  expect_even(counts);
  EXPECT_NEAR(12 * products / std::sqrt(pairs), 0, deviations);
}

void expect_random(const Fractions& fractions) {
  for (const int bins : {16, 8192}) {
    std::vector<std::size_t> counts(bins);
    for (const double fraction : fractions) ++counts.at(bin_of(fraction, bins));
    expect_even(counts);
  }
  // No value is in two pairs.
  for (const std::size_t lag : {1, 2, 3, 4, 256}) {
    SCOPED_TRACE(lag);
    expect_independent(fractions, fractions, lag, lag % 2 == 1 ? 2 : 3);
  }
}

TEST(Statistics, UniformFloats) { expect_random(uniform_fractions<float>(Generator(1))); }
TEST(Statistics, UniformDoubles) { expect_random(uniform_fractions<double>(Generator(2))); }
TEST(Statistics, NormalFloats) { expect_random(normal_fractions<float>(Generator(3))); }
TEST(Statistics, NormalDoubles) { expect_random(normal_fractions<double>(Generator(4))); }

TEST(Statistics, NormalTailsHaveTheirWeight) {
  constexpr std::size_t rounds = 64;
  Generator generator(5);
  std::vector<float> values(samples);
  std::vector<float> far;
  for (std::size_t round = 0; round < rounds; ++round) {
    generator.normal(values);
    std::ranges::copy_if(values, std::back_inserter(far), [](float x) { return std::abs(x) > 3; });
  }
  for (const double edge : {3.0, 3.5, 4.0, 4.5, 5.0}) {
    for (const double side : {-1.0, 1.0}) {
      expect_binomial(std::ranges::count_if(far, [&](double x) { return side * x > edge; }),
                      rounds * samples, normal_cdf(-edge));
    }
  }
}

TEST(Statistics, EveryBitIsFair) {
  std::vector<std::uint64_t> words(samples / 4);
  Generator(6).bits(words);
  for (unsigned bit = 0; bit < 64; ++bit) {
    expect_binomial(std::ranges::count_if(words, [&](auto word) { return (word >> bit) & 1U; }),
                    words.size(), 0.5);
  }
}

/// With too few bits, taking a remainder favours the low third of these ranges, and scaling favours
/// every third value.
TEST(Statistics, IntegersHaveNoBias) {
  for (const std::int64_t third : {std::int64_t{7}, std::int64_t{1} << 30U, INT64_MAX / 4 + 1}) {
    std::vector<std::int64_t> values(samples);
    Generator(7).integers(values, 0, 3 * third);
    std::vector<std::size_t> by_size(3);
    std::vector<std::size_t> by_remainder(3);
    for (const std::int64_t value : values) {
      ++by_size.at(value / third);
      ++by_remainder.at(value % 3);
    }
    for (const auto& counts : {by_size, by_remainder}) {
      for (const std::size_t count : counts) expect_binomial(count, samples, 1.0 / 3);
    }
  }
}

TEST(Statistics, BernoulliHasItsProbability) {
  std::vector<std::uint8_t> values(samples);
  for (const double probability : {0.0, 0.001, 0.5, 0.9, 1.0}) {
    Generator(8).bernoulli(values, probability);
    expect_binomial(std::ranges::count(values, 1), samples, probability);
  }
}

TEST(Statistics, NeighbouringStreamsAndSeedsAreIndependent) {
  const Fractions base = uniform_fractions<float>(Generator(0, 0));
  for (const std::uint64_t step : {std::uint64_t{1}, std::uint64_t{2}, std::uint64_t{1} << 48U}) {
    for (const std::size_t lag : {0, 4}) {
      expect_independent(base, uniform_fractions<float>(Generator(0, step)), lag);
      expect_independent(base, uniform_fractions<float>(Generator(step, 0)), lag);
    }
  }
  expect_independent(normal_fractions<float>(Generator(1, 0)),
                     normal_fractions<float>(Generator(0, 1)));
}

TEST(Statistics, TheFirstValuesOfManyStreamsAreRandom) {
  Fractions fractions;
  for (std::uint64_t stream = 0; stream < samples / 4; ++stream) {
    fractions.push_back(Draws({9, stream, 0}, 1).at(0, random::Uniform<double>()));
  }
  expect_random(fractions);
}

/// One fill may end, and another of any kind begin, between the two halves of a normal pair.
TEST(Statistics, NeighboursOfDifferentKindsAreIndependent) {
  const std::array kinds{
      uniform_fractions<float>(Generator(10)), uniform_fractions<double>(Generator(10)),
      normal_fractions<float>(Generator(10)), normal_fractions<double>(Generator(10))};
  for (const Fractions& first : kinds) {
    for (const Fractions& second : kinds) expect_independent(first, second, 1, 2);
  }
}

}  // namespace
}  // namespace unisono::testing
