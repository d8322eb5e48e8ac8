#include "unisono/temp_space.hpp"

#include <cstring>
#include <set>

#include "device/harness.hpp"
#include "random/gpu_fixture.hpp"

namespace unisono::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

constexpr std::size_t too_much = std::size_t{1} << 60U;

TEST(HostTempSpace, IsReusedAndGrowsOnDemand) {
  TempSpace space(Device::cpu());
  EXPECT_EQ(space.acquire(0).data(), nullptr);
  EXPECT_EQ(space.capacity(), 0);

  const std::byte* const first = space.acquire(1000).data();
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(first) % 256, 0);
  EXPECT_EQ(space.acquire(10).data(), first);

  std::set<std::size_t> capacities;
  for (std::size_t bytes = 1 << 16; bytes < 1 << 17; bytes += 100) {
    const auto lease = space.acquire(bytes);
    std::memset(lease.data(), 0, lease.size());
    EXPECT_THAT(space.capacity(), AllOf(::testing::Ge(bytes), ::testing::Le(bytes + bytes / 8)));
    capacities.insert(space.capacity());
  }
  EXPECT_LE(capacities.size(), 9);
  space.release();
  EXPECT_EQ(space.capacity(), 0);
}

TEST(HostTempSpace, ThreadsNeverHoldTheSameMemory) {
  TempSpace space(Device::cpu());
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int mark = 0; mark < 4; ++mark) {
    threads.emplace_back([&space, mark] {
      for (std::size_t round = 1; round < 200; ++round) {
        const auto lease = space.acquire(64 * round);
        std::ranges::fill(lease.span<int>(), mark);
        std::this_thread::yield();
        ASSERT_EQ(std::ranges::count(lease.span<int>(), mark), 16 * round);
      }
    });
  }
}

TEST(HostTempSpace, ALeaseCanBeMovedAndOutliveItsSpace) {
  TempSpace::Lease kept;
  {
    TempSpace space(Device::cpu());
    kept = space.acquire(8);
    const std::byte* const first = kept.data();
    kept = space.acquire(8);
    EXPECT_NE(kept.data(), first);
    EXPECT_EQ(space.acquire(8).data(), first);
  }
  kept.span<int>()[1] = 1;
  EXPECT_EQ(kept.size(), 8);
}

TEST(HostTempSpace, RunningOutNamesTheSizeAndDevice) {
  TempSpace space(Device::cpu());
  for (const std::size_t bytes : {too_much + 1, ~std::size_t{0}}) {
    EXPECT_THAT(message_of<OutOfMemory>([&] { const auto lease = space.acquire(bytes); }),
                HasSubstr(std::to_string(bytes) + " bytes on cpu"));
  }
}

class GpuTempSpace : public OnGpu {
 protected:
  /// Queues a slow copy of a number through scratch memory, and says which memory that was.
  const std::byte* relay(TempSpace& space, void* to, const void* from, StreamView on,
                         std::size_t bytes = 4) {
    const auto lease = space.acquire(bytes, on);
    gpu->copy(lease.data(), from, 4, on);
    gpu->delay(a_while, on);
    gpu->copy(to, lease.data(), 4, on);
    return lease.data();
  }

  void SetUp() override {
    OnGpu::SetUp();
    if (IsSkipped()) return;
    one = new_number(*gpu, 1);
    two = new_number(*gpu, 2);
    first_result = new_number(*gpu, 0);
    second_result = new_number(*gpu, 0);
  }

  void expect_results() {
    EXPECT_EQ(read_number(*gpu, first_result, stream), 1);
    EXPECT_EQ(read_number(*gpu, second_result, other_stream), 2);
  }

  std::int32_t* one = nullptr;
  std::int32_t* two = nullptr;
  std::int32_t* first_result = nullptr;
  std::int32_t* second_result = nullptr;
};

TEST_P(GpuTempSpace, AnotherStreamWaitsForTheLastUse) {
  TempSpace space(Device::cuda(0));
  const std::byte* const memory = relay(space, first_result, one, stream);
  EXPECT_EQ(relay(space, second_result, two, other_stream), memory);
  expect_results();
}

TEST_P(GpuTempSpace, GrowingWaitsForTheOldMemorysUse) {
  TempSpace space(Device::cuda(0));
  relay(space, first_result, one, stream);
  relay(space, second_result, two, other_stream, 4096);
  EXPECT_EQ(space.capacity(), 4096);
  expect_results();
}

TEST_P(GpuTempSpace, AGraphKeepsItsMemoryToItself) {
  TempSpace space(Device::cuda(0));
  const std::byte* const eager = relay(space, second_result, two, other_stream);
  const std::byte* captured = nullptr;
  const auto graph = capture([&] {
    captured = relay(space, first_result, two, stream);
    EXPECT_EQ(relay(space, first_result, one, stream), captured);
  });
  EXPECT_NE(captured, eager);
  capture([&] { EXPECT_NE(relay(space, first_result, one, stream), captured); });

  EXPECT_NE(relay(space, second_result, two, other_stream, 4096), captured);
  gpu->launch(graph, stream);
  expect_results();
  space.release();
  EXPECT_EQ(space.capacity(), 0);
}

TEST_P(GpuTempSpace, MemoryWhoseLeaseEndsInsideACaptureIsNotReused) {
  TempSpace space(Device::cuda(0));
  auto lease = space.acquire(4, stream);
  const std::byte* const memory = lease.data();
  capture([&] {
    gpu->copy(lease.data(), one, 4, stream);
    lease = {};
  });
  EXPECT_NE(space.acquire(4, stream).data(), memory);
}

TEST_P(GpuTempSpace, RunningOutNamesTheSizeAndDeviceAndDoesNoHarm) {
  TempSpace space(Device::cuda(0));
  constexpr std::size_t bytes = (std::size_t{1} << 40U) + 1;
  EXPECT_THAT(message_of<OutOfMemory>([&] { const auto lease = space.acquire(bytes, stream); }),
              HasSubstr(std::to_string(bytes) + " bytes on cuda:0"));
  relay(space, first_result, one, stream);
  EXPECT_EQ(read_number(*gpu, first_result, stream), 1);
}

INSTANTIATE_TEST_SUITE_P(Gpu, GpuTempSpace, ::testing::Values(GpuKind::simulated, GpuKind::real),
                         name_of_gpu_kind);

}  // namespace
}  // namespace unisono::testing
