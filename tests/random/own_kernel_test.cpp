#include "random/cases.hpp"
#include "random/gpu_fixture.hpp"
#include "random/own_kernels.hpp"

namespace unisono::testing {
namespace {

constexpr std::size_t count = 1001;
constexpr std::array<GeneratorState, 3> starts{
    {{0, 0, 0},
     {1234, 7, 3},
     {0x0123'4567'89ab'cdef, 0xfedc'ba98'7654'3210, (std::uint64_t{1} << 34U) - 501}}};

TEST(Curand, AgreesOnTheHost) {
  for (const GeneratorState& start : starts) {
    std::vector<std::uint32_t> ours(count);
    std::vector<std::uint32_t> theirs(count);
    generator_at(start).bits(ours);
    curand_on_host(start, theirs);
    EXPECT_EQ(ours, theirs);
  }
}

class OwnKernel : public OnGpu {};

TEST_P(OwnKernel, CurandAgreesOnTheGpu) {
  const auto ours = allocate<std::uint32_t>(count);
  const auto theirs = allocate<std::uint32_t>(count);
  for (const GeneratorState& start : starts) {
    generator_at(start).bits(on_gpu(ours, stream));
    curand_on_gpu(start, theirs, stream);
    EXPECT_EQ(download(ours, stream), download(theirs, stream));
  }
}

TEST_P(OwnKernel, DrawsWhatAFillWouldHaveEagerOrReplayed) {
  ParallelGenerator generator(5, 6, Device::cuda(0));
  Generator on_host(5, 6);
  const auto memory = allocate<float>(count);
  const auto draw = [&] {
    generator.draw(count, stream,
                   [&](const Draws& draws) { draw_normals(draws, memory.data(), stream); });
  };
  const auto expect_next = [&](const char* step) {
    std::vector<float> expected(count);
    on_host.normal(expected);
    EXPECT_EQ(first_difference(download(memory, stream), expected), -1) << step;
  };

  draw();
  expect_next("eager");
  const auto graph = capture(draw);
  for (int round = 0; round < 3; ++round) {
    gpu->launch(graph, stream);
    expect_next("replayed");
    generator.normal(on_gpu(memory, stream));
    expect_next("filled");
    draw();
    expect_next("eager after a replay");
  }
}

INSTANTIATE_TEST_SUITE_P(Gpu, OwnKernel, ::testing::Values(GpuKind::real), name_of_gpu_kind);

}  // namespace
}  // namespace unisono::testing
