#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

#include "unisono/export.hpp"

namespace unisono {

enum class Op : std::uint8_t {
  sum,
  product,
  min,
  max,
  average,
  bit_and,
  bit_or,
  bit_xor,
  scaled_sum,  ///< Made by Reduction::scaled_sum.
  custom,      ///< Made by Reduction::custom.
};

UNISONO_API std::string_view name_of(Op op);

/// How to combine the ranks' elements. An Op converts to it.
struct Reduction {
  /// Sets `accumulator[i]` to `accumulator[i] op next[i]` for `count` elements. It must not throw
  /// or use the communicator, and may run on any thread.
  using Function = void (*)(void* accumulator, const void* next, std::size_t count,
                            const void* context);

  enum class Scale : std::uint8_t { none, real, integer, on_gpu };

  Op op = Op::sum;
  Scale scale_kind = Scale::none;
  std::uint32_t element_size = 0;  ///< What `function` expects, or 0 for any.
  union {
    double real_scale = 1;
    std::int64_t integer_scale;
    const void* gpu_scale;
  };
  Function function = nullptr;
  const void* context = nullptr;

  constexpr Reduction() = default;
  constexpr Reduction(Op built_in) : op(built_in) {}

  /// The sum of each rank's input times that rank's own `scale`.
  template <class Number>
  requires std::is_arithmetic_v<Number>
  static Reduction scaled_sum(Number scale) {
    Reduction reduction(Op::scaled_sum);
    if constexpr (std::is_integral_v<Number>) {
      reduction.scale_kind = Scale::integer;
      reduction.integer_scale = static_cast<std::int64_t>(scale);
    } else {
      reduction.scale_kind = Scale::real;
      reduction.real_scale = static_cast<double>(scale);
    }
    return reduction;
  }

  /// The same, with a scale of the buffer's type (its real part's, if complex) that lies on the
  /// buffer's GPU and is read in stream order.
  static Reduction scaled_sum_from_gpu(const void* scale) {
    Reduction reduction(Op::scaled_sum);
    reduction.scale_kind = Scale::on_gpu;
    reduction.gpu_scale = scale;
    return reduction;
  }

  /// A user's operator, for host buffers. Ranks are combined in order, so it need be neither
  /// commutative nor associative. `context` must outlive the call.
  static Reduction custom(Function combine, const void* combine_context = nullptr) {
    Reduction reduction(Op::custom);
    reduction.function = combine;
    reduction.context = combine_context;
    return reduction;
  }

  /// The same from a lambda without captures: `custom<T>([](T a, T b) { return ...; })`.
  template <class T, std::default_initializable Combine>
  requires std::is_empty_v<Combine>
  static Reduction custom(Combine /*combine*/) {
    Reduction reduction =
        custom([](void* accumulator, const void* next, std::size_t count, const void* /*context*/) {
          auto* left = static_cast<T*>(accumulator);
          const auto* right = static_cast<const T*>(next);
          for (std::size_t i = 0; i < count; ++i) left[i] = Combine{}(left[i], right[i]);
        });
    reduction.element_size = sizeof(T);
    return reduction;
  }
};

}  // namespace unisono
