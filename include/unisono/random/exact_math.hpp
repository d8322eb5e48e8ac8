#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "unisono/random/philox.hpp"

// Functions that give the same bits on every CPU and GPU, and have no branch to stop a compiler
// from vectorising them. They use only correctly rounded operations, and no product feeds a sum, so
// it does not matter whether the compiler may fuse the two. The polynomials are Chebyshev
// interpolants, highest power first.

namespace unisono::random {

template <class Real>
inline constexpr bool is_double = std::is_same_v<Real, double>;

template <class To, class From>
UNISONO_HOST_DEVICE To reinterpret_bits(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  std::memcpy(&to, &from, sizeof(To));
  return to;
}

/// Correctly rounded from 2^-100 up.
UNISONO_HOST_DEVICE float square_root(float x) {
#ifdef __CUDA_ARCH__
  // The steps of sqrt.rn, less its branch for tiny and special values.
  float inverse = 0;
  asm("rsqrt.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(x));
  const float root = x * inverse;
  return std::fma(std::fma(-root, root, x), 0.5F * inverse, root);
#else
  return std::sqrt(x);
#endif
}

UNISONO_HOST_DEVICE double square_root(double x) { return std::sqrt(x); }

template <class Real, class... Reals>
UNISONO_HOST_DEVICE Real polynomial(Real x, Real sum, Reals... coefficients) {
  ((sum = std::fma(sum, x, coefficients)), ...);
  return sum;
}

/// -2 ln(1 + x) / x, for 1 + x within a factor of sqrt(2) of 1.
UNISONO_HOST_DEVICE float log_ratio(float x) {
  return polynomial(x, -0.17066626F, 0.28538516F, -0.29954803F, 0.33155987F, -0.39911866F,
                    0.50002706F, -0.66668385F, 0.99999994F, -2.0F);
}

UNISONO_HOST_DEVICE double log_ratio(double x) {
  return polynomial(
      x, 0.055158309770548856, -0.1249948865983042, 0.13586969850507072, -0.1200472524919362,
      0.12089864497303753, -0.13233832207459678, 0.1431861552600504, -0.1539627811921916,
      0.1666529942600772, -0.18181117727130133, 0.20000025599607216, -0.2222224585709493,
      0.24999999993627986, -0.28571428130396065, 0.3333333332698294, -0.4000000000411385,
      0.5000000000006719, -0.6666666666665182, 0.9999999999999984, -2.0);
}

/// -2 ln(x) for a normal x in (0, 1]; at 1 it gives 2^-80 for 0, so that square_root can follow.
template <class Real>
UNISONO_HOST_DEVICE Real minus_two_log(Real x) {
  using Bits = std::conditional_t<is_double<Real>, std::uint64_t, std::uint32_t>;
  constexpr unsigned mantissa_bits = is_double<Real> ? 52 : 23;
  constexpr unsigned below_top_word = 8 * sizeof(Real) - 32;
  constexpr auto root_half = static_cast<Real>(0.7071067811865476);
  constexpr auto minus_two_log_two = static_cast<Real>(-1.3862943611198906);

  // x = 2^exponent * (1 + rest). The exponent stays where it lies, and its factor makes up for it.
  const auto bits = reinterpret_bits<Bits>(x);
  const Bits exponent = (bits - reinterpret_bits<Bits>(root_half)) & (~Bits{} << mantissa_bits);
  const Real rest = reinterpret_bits<Real>(bits - exponent) - 1;
  const Real whole = std::fma(
      static_cast<Real>(static_cast<std::int32_t>(exponent >> below_top_word)),
      minus_two_log_two / (1U << (mantissa_bits - below_top_word)), static_cast<Real>(0x1p-80));
  return std::fma(rest, log_ratio(rest), whole);
}

/// The cosine and the sine of pi * x, for x in [-1/2, 1/2].
UNISONO_HOST_DEVICE Pack<float, 2> cos_sin_pi(float x) {
  const float square = x * x;
  return {{polynomial(square, 0.21968243F, -1.3318729F, 4.0584106F, -4.934793F, 0.99999994F),
           x * polynomial(square, 0.07765591F, -0.5982904F, 2.5500774F, -5.1677103F, 3.1415927F)}};
}

UNISONO_HOST_DEVICE Pack<double, 2> cos_sin_pi(double x) {
  const double square = x * x;
  return {
      {polynomial(square, 4.149564353942586e-06, -0.00010456655338748738, 0.0019295562724817132,
                  -0.025806888737002202, 0.23533063012953284, -1.335262768843447, 4.058712126416497,
                  -4.934802200544676, 1.0),
       x * polynomial(square, 7.697826768224191e-07, -2.1903497074626018e-05, 0.0004662998161898394,
                      -0.007370430505916944, 0.0821458865731029, -0.5992645293189447,
                      2.5501640398773007, -5.167712780049969, 3.141592653589793)}};
}

}  // namespace unisono::random
