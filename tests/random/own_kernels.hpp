#pragma once

#include <cstdint>
#include <span>

#include "unisono/draws.hpp"

namespace unisono::testing {

/// cuRAND's Philox, with the state's stream as its subsequence. The same code runs on both.
void curand_on_host(const GeneratorState& state, std::span<std::uint32_t> out);
void curand_on_gpu(const GeneratorState& state, std::span<std::uint32_t> out, StreamView stream);

/// A user's kernel, which writes a standard normal value for each draw.
void draw_normals(const Draws& draws, float* out, StreamView stream);

}  // namespace unisono::testing
