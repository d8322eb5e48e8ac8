#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "unisono/data_type.hpp"
#include "unisono/export.hpp"
#include "unisono/random/exact_math.hpp"
#include "unisono/random/philox.hpp"

// How random words become values, for the CPU and the GPU alike. A constructor with parameters runs
// on the host and refuses bad ones; pass the result to a kernel by value.

namespace unisono::random {

/// What a distribution reads: its position's words in `count` planes, the most significant first.
template <class T, int count, int first = 0>
struct Reads {
  using Value = T;
  using Input = Words<count>;
  static constexpr int planes = count;
  static constexpr int first_plane = first;
  static constexpr int group = 1;  ///< How many neighbours are made together.
};

template <class T>
inline constexpr int words_in = sizeof(T) / 4;

/// All bits of a std::uint32_t or std::uint64_t.
template <class T = std::uint32_t>
struct Bits : Reads<T, words_in<T>> {
  UNISONO_HOST_DEVICE T operator()(Words<words_in<T>> words) const {
    if constexpr (words_in<T> == 1) {
      return words[0];
    } else {
      return join_words(words[0], words[1]);
    }
  }
};

/// Integers in [low, high), for up to 2^32 values. The chance of each is within one part in 2^32 of
/// its due.
class UNISONO_API Integers : public Reads<std::int64_t, 2> {
 public:
  static constexpr std::uint64_t max_range = std::uint64_t{1} << 32U;

  Integers(std::int64_t low, std::int64_t high);

  UNISONO_HOST_DEVICE Value operator()(Input words) const {
    return low_ + high_word(words[0] * range_ + high_word(words[1] * range_));
  }

 private:
  std::int64_t low_;
  std::uint64_t range_;
};

/// The same for any range, within one part in 2^64, at twice the cost.
class UNISONO_API WideIntegers : public Reads<std::int64_t, 4> {
 public:
  WideIntegers(std::int64_t low, std::int64_t high);

  UNISONO_HOST_DEVICE Value operator()(Input words) const {
    const __uint128_t range = range_;
    const __uint128_t scaled =
        join_words(words[0], words[1]) * range + ((join_words(words[2], words[3]) * range) >> 64U);
    return static_cast<Value>(low_ + static_cast<std::uint64_t>(scaled >> 64U));
  }

 private:
  std::int64_t low_;
  std::uint64_t range_;
};

/// True with a probability that is rounded to a multiple of 2^-32.
class UNISONO_API Bernoulli : public Reads<bool, 1> {
 public:
  explicit Bernoulli(double probability);

  UNISONO_HOST_DEVICE Value operator()(Input words) const { return words[0] < threshold_; }

 private:
  std::uint64_t threshold_;
};

/// A float from 24 random bits, or a double from 53.
template <class Real = float>
class UNISONO_API Uniform : public Reads<Real, words_in<Real>> {
 public:
  /// In [0, 1).
  Uniform() = default;
  /// In [low, high), and still so after rounding to nearest in the type `stored`.
  Uniform(double low, double high, DataType stored = data_type_of<Real>);

  UNISONO_HOST_DEVICE Real operator()(Words<words_in<Real>> words) const {
    const Real value = std::fma(fraction(words), width_, low_);
#ifdef __CUDA_ARCH__
    // Half the instructions, and the same bits: a zero `least_` is +0, and a zero `greatest_` -0.
    return std::fmin(std::fmax(value, least_), greatest_);
#else
    const Real raised = value > least_ ? value : least_;
    return raised < greatest_ ? raised : greatest_;
#endif
  }

  /// The value in [0, 1), before it is scaled.
  static UNISONO_HOST_DEVICE float fraction(Words<1> words) {
    return static_cast<float>(words[0] >> 8U) * 0x1p-24F;
  }
  static UNISONO_HOST_DEVICE double fraction(Words<2> words) {
    return std::fma(static_cast<double>(words[0]), 0x1p-32, (words[1] >> 11U) * 0x1p-53);
  }

 private:
  Real low_ = 0;
  Real width_ = 1;
  Real least_ = 0;
  Real greatest_ = 1;
};

/// Box and Muller's method: an even position and the next share a radius and an angle. Their words
/// lie in planes of their own, as a fill may end between the two. A float reaches 6.76 standard
/// deviations; a double, which is the same number with more digits, 9.49.
template <class Real = float>
class UNISONO_API Normal : public Reads<Real, words_in<Real>, WideIntegers::planes> {
 public:
  static constexpr int group = 2;

  /// The standard one.
  Normal() = default;
  /// Both parameters must be finite in the type `stored`.
  Normal(double mean, double stddev, DataType stored = data_type_of<Real>);

  UNISONO_HOST_DEVICE Pack<Real, 2> operator()(Words<words_in<Real>> even,
                                               Words<words_in<Real>> odd) const {
    // The top bit of the odd word picks the half of the circle, and the rest a place in it.
    constexpr auto unit = static_cast<Real>(0x1p-32);
    const auto place = static_cast<std::int32_t>(odd[0] << 1U);
    const Real angle = std::fma(static_cast<Real>(place), unit, 2 * below_first_word(odd));
    const Real chance = std::fma(static_cast<Real>(even[0]), unit, below_first_word(even));
    const Real radius = flip_sign(square_root(minus_two_log(chance)) * stddev_, odd[0]);
    const Pack<Real, 2> direction = cos_sin_pi(angle);
    return {{std::fma(radius, direction[0], mean_), std::fma(radius, direction[1], mean_)}};
  }

 private:
  /// Ends in half a step, so that neither fraction is ever 0.
  static UNISONO_HOST_DEVICE float below_first_word(Words<1> /*words*/) { return 0x1p-33F; }
  static UNISONO_HOST_DEVICE double below_first_word(Words<2> words) {
    return std::fma(static_cast<double>(words[1]), 0x1p-64, 0x1p-65);
  }

  /// If the top bit of `word` is set.
  static UNISONO_HOST_DEVICE Real flip_sign(Real value, std::uint32_t word) {
    const Words<words_in<Real>> sign{{word & 0x8000'0000U}};
    using Whole = std::conditional_t<is_double<Real>, std::uint64_t, std::uint32_t>;
    return reinterpret_bits<Real>(reinterpret_bits<Whole>(value) ^ Bits<Whole>{}(sign));
  }

  Real mean_ = 0;
  Real stddev_ = 1;
};

/// Makes the group of values that starts at `index` from `words[plane][position]`.
template <class Distribution, class Planes, class Values>
UNISONO_HOST_DEVICE void transform(const Distribution& distribution, const Planes& words, int index,
                                   Values& values) {
  Pack<typename Distribution::Input, Distribution::group> inputs{};
  for (int member = 0; member < Distribution::group; ++member) {
    for (int plane = 0; plane < Distribution::planes; ++plane) {
      inputs[member][plane] = words[plane][index + member];
    }
  }
  if constexpr (Distribution::group == 1) {
    values[index] = distribution(inputs[0]);
  } else {
    const auto pair = distribution(inputs[0], inputs[1]);
    values[index] = pair[0];
    values[index + 1] = pair[1];
  }
}

}  // namespace unisono::random
