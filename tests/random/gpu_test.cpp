#include <limits>

#include "device/harness.hpp"
#include "random/cases.hpp"
#include "random/gpu_fixture.hpp"
#include "unisono/event.hpp"

namespace unisono::testing {
namespace {

using ::testing::HasSubstr;
using Word = std::uint32_t;

constexpr std::uint64_t seed = 0x1234'5678'9abc'def0;
constexpr std::size_t odd_count = 1001;

std::vector<Word> words_at(std::uint64_t offset, std::uint64_t key = seed) {
  std::vector<Word> words(odd_count);
  generator_at({key, 0, offset}).bits(words);
  return words;
}

class GpuFill : public OnGpu {
 protected:
  /// Fills `count` elements that start `head` elements into `memory`, with guards on both sides.
  void expect_as_on_host(const FillCase& test, std::uint8_t* memory, std::uint64_t offset,
                         std::size_t head, std::size_t count) {
    const std::size_t size = size_of(test.type);
    Bytes expected((head + count + 8) * size, 0xA5);
    gpu->upload(memory, expected.data(), expected.size(), stream);
    generator.set_state({seed, 77, offset});
    test.fill(generator, on_gpu(Buffer(memory + head * size, count, test.type), stream), {});
    generator.set_offset(offset);
    test.fill(generator, Buffer(&expected[head * size], count, test.type), {});
    EXPECT_EQ(first_difference(download(std::span(memory, expected.size()), stream), expected), -1)
        << "is the first wrong byte of " << test.name << ", offset " << offset << ", head " << head
        << ", count " << count;
  }

  void expect_words(std::span<Word> memory, StreamView after, std::uint64_t offset) {
    EXPECT_EQ(first_difference(download(memory, after), words_at(offset)), -1) << "at " << offset;
  }

  Generator generator{seed};
};

TEST_P(GpuFill, GivesTheHostsBitsAtAnyOffsetAndAlignment) {
  const auto memory = allocate<std::uint8_t>(1 << 16);
  for (const FillCase& test : all_fill_cases()) {
    for (const std::uint64_t offset : {0UL, 1UL, 6UL, (1UL << 34U) - 101}) {
      for (const std::size_t head : {0, 1, 2, 3}) {
        for (const std::size_t count : {1, 6, 128, 1029}) {
          expect_as_on_host(test, memory.data(), offset, head, count);
          if (HasFailure()) return;
        }
      }
    }
  }
}

TEST_P(GpuFill, GivesTheHostsBitsInLargeFills) {
  // A real GPU's warps take several rows each only from about a million elements.
  const std::size_t count = GetParam() == GpuKind::real ? 1'600'003 : 10'003;
  const auto memory = allocate<std::uint8_t>(8 * 8 * count);
  for (const FillCase& test : all_fill_cases()) {
    expect_as_on_host(test, memory.data(), 0, 0, count);
    if (test.type == DataType::float32) expect_as_on_host(test, memory.data(), 3, 1, 7 * count);
  }
}

TEST_P(GpuFill, GivesTheHostsSignsOfZero) {
  const auto memory = allocate<std::uint8_t>(1 << 16);
  constexpr double tiny = std::numeric_limits<float>::denorm_min();
  for (const double low : {-2 * tiny, -0.4 * tiny, -0.0}) {
    for (const double high : {tiny, 2 * tiny}) {
      const auto fill = [=](Generator& from, Buffer out, auto shard) {
        from.uniform(out, low, high, shard);
      };
      expect_as_on_host({"tiny uniform", DataType::float32, fill, {}}, memory.data(), 0, 0, 1029);
    }
  }
}

TEST_P(GpuFill, EachReplayAdvancesAmongEagerAndHostFills) {
  const auto replayed = allocate<Word>(odd_count);
  const auto eager = allocate<Word>(odd_count);
  generator.bits(on_gpu(eager, stream));
  const auto graph = capture([&] { generator.bits(on_gpu(replayed, stream)); });
  EXPECT_EQ(generator.offset(), odd_count);

  for (std::uint64_t offset = odd_count; offset < 9 * odd_count; offset += 4 * odd_count) {
    gpu->launch(graph, stream);
    gpu->launch(graph, stream);
    generator.bits(on_gpu(eager, stream));
    std::vector<Word> on_host(odd_count);
    generator.bits(on_host);
    expect_words(replayed, stream, offset + odd_count);
    expect_words(eager, stream, offset + 2 * odd_count);
    EXPECT_EQ(on_host, words_at(offset + 3 * odd_count));
  }
}

TEST_P(GpuFill, UsesOnDifferentStreamsRunInTheOrderOfTheCalls) {
  const auto first = allocate<Word>(odd_count);
  const auto second = allocate<Word>(odd_count);
  const auto eager = allocate<Word>(odd_count);
  generator.bits(on_gpu(eager, stream));  // Loading a kernel may wait for the delays.
  const auto graph = capture([&] {
    generator.bits(on_gpu(first, stream));
    gpu->delay(a_while, stream);
    generator.bits(on_gpu(second, stream));
  });

  gpu->launch(graph, stream);
  generator.bits(on_gpu(eager, other_stream));
  expect_words(eager, other_stream, 3 * odd_count);
  expect_words(second, stream, 2 * odd_count);

  gpu->delay(a_while, other_stream);
  generator.bits(on_gpu(eager, other_stream));
  gpu->launch(graph, stream);
  EXPECT_EQ(generator.offset(), 7 * odd_count);
  expect_words(first, stream, 5 * odd_count);
  expect_words(eager, other_stream, 4 * odd_count);
}

TEST_P(GpuFill, BranchesOfOneGraphDrawInTheOrderOfCapture) {
  const auto first = allocate<Word>(odd_count);
  const auto second = allocate<Word>(odd_count);
  Event fork(Device::cuda(0));
  const auto graph = capture([&] {
    fork.record(stream);
    fork.block(other_stream);
    gpu->delay(a_while, stream);
    generator.bits(on_gpu(first, stream));
    generator.bits(on_gpu(second, other_stream));
    fork.record(other_stream);
    fork.block(stream);
  });
  gpu->launch(graph, stream);
  expect_words(first, stream, 0);
  expect_words(second, stream, odd_count);
}

TEST_P(GpuFill, AGraphSeesANewStateAndOutlivesItsGenerator) {
  const auto memory = allocate<Word>(odd_count);
  const auto graph = capture([&] { generator.bits(on_gpu(memory, stream), Shard{10, 5000}); });
  gpu->launch(graph, stream);
  generator.set_state({42, 0, 7});
  expect_words(memory, stream, 10);
  generator = Generator(0);
  gpu->launch(graph, stream);
  gpu->launch(graph, stream);
  EXPECT_EQ(download(memory, stream), words_at(7 + 5000 + 10, 42));
}

TEST_P(GpuFill, AnEmptyShardAdvancesAtEachReplay) {
  const auto graph = capture([&] {
    generator.bits(on_gpu(std::span<Word>(), stream), Shard{3, 3});
  });
  gpu->launch(graph, stream);
  gpu->launch(graph, stream);
  EXPECT_EQ(generator.offset(), 6);
}

TEST_P(GpuFill, RefusesMemoryOfTheOtherKind) {
  std::vector<Word> host(1);
  EXPECT_THAT(message_of<InvalidArgument>([&] { generator.bits(on_gpu(host)); }),
              HasSubstr("not GPU memory"));
  EXPECT_THAT(message_of<InvalidArgument>([&] { generator.bits(allocate<Word>(1)); }),
              HasSubstr("on_gpu(buffer, stream)"));
}

INSTANTIATE_TEST_SUITE_P(Gpu, GpuFill, ::testing::Values(GpuKind::simulated, GpuKind::real),
                         name_of_gpu_kind);

class TwoDevices : public GpuFill {};

TEST_P(TwoDevices, AnEagerFillIsOneLaunchAndAllocatesNothing) {
  const auto memory = allocate<Word>(odd_count);
  const std::size_t free_before = gpu->free_memory();
  generator.bits(on_gpu(memory, stream));
  EXPECT_EQ(kernels->launches, 1);
  EXPECT_EQ(gpu->free_memory(), free_before);
}

TEST_P(TwoDevices, StateGoesToTheBuffersDeviceAndNumbersIgnoreIt) {
  const auto on_first = allocate<Word>(odd_count);
  const StreamView first_stream = stream;
  const std::size_t free_before = gpu->free_memory();
  gpu->set_device(1);
  const auto on_second = allocate<Word>(odd_count);
  stream = gpu->create_stream();
  const auto graph = capture([&] {
    gpu->set_device(0);
    generator.bits(on_gpu(on_second, stream));
    EXPECT_EQ(gpu->current_device(), 0);
    EXPECT_EQ(gpu->free_memory(), free_before);
    gpu->set_device(1);
  });
  EXPECT_EQ(generator.device(), Device::cuda(1));
  gpu->launch(graph, stream);
  generator.bits(on_gpu(on_first, first_stream));
  expect_words(on_second, stream, 0);
  gpu->set_device(0);
  expect_words(on_first, first_stream, odd_count);

  stream = first_stream;
  capture([&] {
    EXPECT_THAT(message_of<InvalidArgument>([&] { generator.bits(on_gpu(on_first, stream)); }),
                HasSubstr("state is on cuda:1"));
  });
}

TEST_P(TwoDevices, DrawRunsOnItsOwnDeviceAndRefusesToNest) {
  ParallelGenerator parallel(seed, 0, Device::cuda(1));
  parallel.draw(5, {}, [&](const Draws& /*draws*/) { EXPECT_EQ(gpu->current_device(), 1); });
  EXPECT_EQ(gpu->current_device(), 0);

  gpu->set_device(1);
  stream = gpu->create_stream();
  const auto nested = [&](const Draws& /*draws*/) { parallel.set_offset(0); };
  const auto graph = capture([&] {
    EXPECT_THAT(message_of<InvalidArgument>([&] { parallel.draw(3, stream, nested); }),
                HasSubstr("inside its own draw"));
  });
  gpu->launch(graph, stream);
  EXPECT_EQ(parallel.offset(), 8);
}

INSTANTIATE_TEST_SUITE_P(Gpu, TwoDevices, ::testing::Values(GpuKind::simulated), name_of_gpu_kind);

}  // namespace
}  // namespace unisono::testing
