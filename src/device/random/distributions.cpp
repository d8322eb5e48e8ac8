#include "unisono/random/distributions.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "unisono/error.hpp"

namespace unisono::random {
namespace {

/// The numbers of a float type, worked with as doubles.
class FloatGrid {
 public:
  FloatGrid(const char* distribution, DataType type) : distribution_(distribution), type_(type) {
    switch (type) {
      case DataType::float16:
        digits_ = 11;
        max_exponent_ = 15;
        break;
      case DataType::bfloat16:
        digits_ = 8;
        break;
      case DataType::float32:
        break;
      case DataType::float64:
        digits_ = 53;
        max_exponent_ = 1023;
        break;
      default:
        throw InvalidArgument(fmt::format("{}: needs float16, bfloat16, float32 or float64, not {}",
                                          distribution, name_of(type)));
    }
  }

  void check_finite(const char* name, double value) const {
    if (std::abs(value) <= 65504) return;  // Finite in every type, and rounding is slow.
    if (std::isfinite(value) && std::ilogb(nearest(value)) <= max_exponent_) return;
    throw InvalidArgument(
        fmt::format("{}: {} is {}, not a finite {}", distribution_, name, value, name_of(type_)));
  }

  [[nodiscard]] double nearest(double value) const {
    return value - std::remainder(value, step_at(value));
  }
  [[nodiscard]] double at_least(double value) const {
    const double rounded = nearest(value);
    return rounded >= value ? rounded : rounded + step_at(value);
  }
  [[nodiscard]] double below(double value) const {
    return -at_least(-std::nextafter(value, -std::numeric_limits<double>::infinity()));
  }

 private:
  [[nodiscard]] double step_at(double value) const {
    return std::ldexp(1.0, std::max(std::ilogb(value), 1 - max_exponent_) + 1 - digits_);
  }

  const char* distribution_;
  DataType type_;
  int digits_ = 24;
  int max_exponent_ = 127;
};

std::uint64_t range_of(std::int64_t low, std::int64_t high) {
  if (low >= high) {
    throw InvalidArgument(fmt::format("integers: low, {}, must be below high, {}", low, high));
  }
  return static_cast<std::uint64_t>(high) - static_cast<std::uint64_t>(low);
}

std::uint64_t threshold_of(double probability) {
  if (!(probability >= 0 && probability <= 1)) {
    throw InvalidArgument(
        fmt::format("bernoulli: the probability is {}, not between 0 and 1", probability));
  }
  return std::llround(std::ldexp(probability, 32));
}

}  // namespace

Integers::Integers(std::int64_t low, std::int64_t high) : low_(low), range_(range_of(low, high)) {
  if (range_ > max_range) {
    throw InvalidArgument(
        fmt::format("integers: [{}, {}) has more than 2^32 values; use WideIntegers", low, high));
  }
}

WideIntegers::WideIntegers(std::int64_t low, std::int64_t high)
    : low_(low), range_(range_of(low, high)) {}

Bernoulli::Bernoulli(double probability) : threshold_(threshold_of(probability)) {}

template <class Real>
Uniform<Real>::Uniform(double low, double high, DataType stored) {
  const FloatGrid grid("uniform", stored);
  grid.check_finite("low", low);
  grid.check_finite("high", high);
  FloatGrid("uniform", data_type_of<Real>).check_finite("high - low", high - low);
  // Values stay below `high` even for a user who compares them with it in the stored type.
  const double least = grid.at_least(low);
  const double greatest = grid.below(grid.nearest(high));
  if (least > greatest) {
    throw InvalidArgument(fmt::format("uniform: [{}, {}) is empty as {}; low must be below high",
                                      low, high, name_of(stored)));
  }
  low_ = static_cast<Real>(low);
  width_ = static_cast<Real>(high - low);
  least_ = static_cast<Real>(least);
  greatest_ = static_cast<Real>(greatest);
}

template <class Real>
Normal<Real>::Normal(double mean, double stddev, DataType stored)
    : mean_(static_cast<Real>(mean)), stddev_(static_cast<Real>(stddev)) {
  const FloatGrid grid("normal", stored);
  grid.check_finite("the mean", mean);
  grid.check_finite("the standard deviation", stddev);
  if (stddev < 0) {
    throw InvalidArgument(fmt::format("normal: the standard deviation, {}, is negative", stddev));
  }
}

template class Uniform<float>;
template class Uniform<double>;
template class Normal<float>;
template class Normal<double>;

}  // namespace unisono::random
