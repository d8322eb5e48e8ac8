#include "random/own_kernels.hpp"

// cuRAND's own switch for making its functions callable on the host too.
#define QUALIFIERS static __forceinline__ __host__ __device__
#include <curand_kernel.h>

namespace unisono::testing {
namespace {

__host__ __device__ void curand_words(GeneratorState state, std::uint32_t* out, std::size_t count) {
  curandStatePhilox4_32_10_t philox;
  curand_init(state.seed, state.stream, state.offset, &philox);
  for (std::size_t i = 0; i < count; ++i) out[i] = curand(&philox);
}

__global__ void curand_kernel(GeneratorState state, std::uint32_t* out, std::size_t count) {
  curand_words(state, out, count);
}

__global__ void normal_kernel(Draws draws, float* out) {
  const random::Normal<float> normal;
  for (std::uint64_t i = 4 * threadIdx.x; i < draws.size(); i += 4 * blockDim.x) {
    const auto four = draws.four_at(i, normal);
    for (int k = 0; k < 4 && i + k < draws.size(); ++k) {
      out[i + k] = threadIdx.x % 2 == 0 ? four[k] : draws.at(i + k, normal);
    }
  }
}

}  // namespace

void curand_on_host(const GeneratorState& state, std::span<std::uint32_t> out) {
  curand_words(state, out.data(), out.size());
}

void curand_on_gpu(const GeneratorState& state, std::span<std::uint32_t> out, StreamView stream) {
  curand_kernel<<<1, 1, 0, stream.handle()>>>(state, out.data(), out.size());
}

void draw_normals(const Draws& draws, float* out, StreamView stream) {
  normal_kernel<<<1, 96, 0, stream.handle()>>>(draws, out);
}

}  // namespace unisono::testing
