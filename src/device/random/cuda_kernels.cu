#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>

#include "device/cuda_driver.hpp"
#include "device/random/gpu_kernels.hpp"

namespace unisono::random {
namespace {

constexpr int warp_lanes = 32;
constexpr int block_warps = 4;
/// A warp writes a row at a time, each lane four elements with one aligned store.
constexpr int row_elements = warp_lanes * block_positions;
/// More rows for a warp spread the cost of the key schedule, but only once every SM has work.
constexpr std::uint64_t max_warp_rows = 16;
constexpr std::uint64_t busy_warps = 4096;

template <class Stored>
using Element = std::conditional_t<is_half<Stored>, std::uint16_t, Stored>;

template <class T>
struct alignas(4 * sizeof(T)) Vector : Pack<T, 4> {};

template <class Stored, class Value>
__device__ Element<Stored> narrow(Value value) {
  if constexpr (std::is_same_v<Stored, Float16>) {
    return __half_as_ushort(__float2half_rn(value));
  } else if constexpr (std::is_same_v<Stored, BFloat16>) {
    return __bfloat16_as_ushort(__float2bfloat16_rn(value));
  } else {
    return static_cast<Stored>(value);
  }
}

/// `out` is the buffer's address rounded down to a whole vector, which puts `head` elements before
/// the buffer. If vectors and Philox blocks do not line up, a lane takes the start of its vector
/// from the lane before it; the first takes it from the last, a row earlier.
template <class Stored, class Distribution>
__global__ void __launch_bounds__(block_warps* warp_lanes)
    fill_kernel(Vector<Element<Stored>>* out, int head, int rows, Draws draws,
                Distribution distribution) {
  using Values = Pack<Element<Stored>, 4>;
  const int lane = threadIdx.x % warp_lanes;
  const std::int64_t warp = std::int64_t{blockIdx.x} * block_warps + threadIdx.x / warp_lanes;
  const std::int64_t warp_start = warp * rows * row_elements;
  const std::int64_t left = static_cast<std::int64_t>(draws.size()) + head - warp_start;
  if (left <= 0) return;
  // The warp writes these elements, counted from its start.
  const int begin = warp == 0 ? head : 0;
  const int end = left < rows * row_elements ? static_cast<int>(left) : rows * row_elements;

  const GeneratorState state = draws.start();
  const unsigned lag = (state.offset - head) % block_positions;
  // The block that holds the last element of this lane's first vector.
  std::uint64_t block = (state.offset + (3 - head) + warp_start) / block_positions + lane;
  out += warp_start / block_positions + lane;

  const auto draw = [&](std::uint64_t index) {
    const auto values = draw_block(distribution, state, index);
    return Values{{narrow<Stored>(values[0]), narrow<Stored>(values[1]), narrow<Stored>(values[2]),
                   narrow<Stored>(values[3])}};
  };
  const auto store = [&](int row_start, const Values& values) {
    const int first = row_start + lane * block_positions;
    for (int i = 0; i < 4; ++i) {
      if (first + i >= begin && first + i < end) (*out)[i] = values[i];
    }
  };

  if (lag == 0 && begin == 0 && end == rows * row_elements) {
#pragma unroll 1
    for (int row = 0; row < rows; ++row, block += warp_lanes, out += warp_lanes) {
      *out = {draw(block)};
    }
    return;
  }

  Values earlier{};
  block -= warp_lanes;
#pragma unroll 1
  for (int row_start = -row_elements; row_start < end; row_start += row_elements) {
    const Values own = draw(block);
    Values before{};
    for (int i = 1; i < 4; ++i) {
      before[i] = __shfl_sync(~0U, lane == warp_lanes - 1 ? earlier[i] : own[i],
                              (lane + warp_lanes - 1) % warp_lanes);
    }
    earlier = own;
    block += warp_lanes;
    if (row_start < 0) continue;
    const Values values = lag == 0 ? own : splice(before, own, lag);
    if (row_start >= begin && row_start + row_elements <= end) {
      *out = {values};
    } else {
      store(row_start, values);
    }
    out += warp_lanes;
  }
}

__global__ void advance_kernel(GeneratorState* state, std::uint64_t count) {
  state->offset += count;
}

template <class... Parameters>
void launch(void (*kernel)(Parameters...), std::uint64_t blocks, int threads, StreamView stream,
            std::type_identity_t<Parameters>... arguments) {
  void* addresses[] = {&arguments...};
  device::check_cuda(cudaLaunchKernel(kernel, static_cast<unsigned>(blocks), threads, addresses, 0,
                                      stream.handle()),
                     "launch a kernel of the generator");
}

constexpr std::uint64_t divide_up(std::uint64_t total, std::uint64_t part) {
  return (total + part - 1) / part;
}

struct LaunchFill {
  const Draws& draws;
  StreamView stream;

  template <class Stored, class Distribution>
  void operator()(Stored* out, const Distribution& distribution) const {
    const int head = reinterpret_cast<std::uintptr_t>(out) / sizeof(Stored) % block_positions;
    const std::uint64_t rows = divide_up(draws.size() + head, row_elements);
    const int warp_rows = std::clamp<std::uint64_t>(rows / busy_warps, 1, max_warp_rows);
    launch(fill_kernel<Stored, Distribution>, divide_up(rows, warp_rows * block_warps),
           block_warps * warp_lanes, stream, reinterpret_cast<Vector<Element<Stored>>*>(out - head),
           head, warp_rows, draws, distribution);
  }
};

class CudaKernels final : public GpuKernels {
 public:
  void fill(const Fill& fill, const Draws& draws, StreamView stream) override {
    with_types(fill, LaunchFill{draws, stream});
  }

  void advance(GeneratorState* state, std::uint64_t count, StreamView stream) override {
    launch(advance_kernel, 1, 1, stream, state, count);
  }
};

}  // namespace

GpuKernels& platform_kernels() {
  static auto* const kernels = new CudaKernels;  // Destructors of other statics may still fill.
  return *kernels;
}

}  // namespace unisono::random
