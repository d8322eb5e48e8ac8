#include "unisono/resource_manager.hpp"

#include <cstdlib>
#include <map>
#include <mutex>
#include <set>
#include <thread>

#include "device/harness.hpp"
#include "random/gpu_fixture.hpp"

namespace unisono::testing {
namespace {

using ::testing::HasSubstr;

constexpr Device cpu = Device::cpu();
constexpr Device first_gpu = Device::cuda(0);
constexpr Device second_gpu = Device::cuda(1);

TEST(ResourceManager, HandsOutCopiesInTurn) {
  ResourceManager manager(
      {.temp_space_copies = 2, .generator_copies = 1, .parallel_generator_copies = 3});
  const TempSpace* const space = &manager.temp_space(cpu);
  EXPECT_NE(&manager.temp_space(cpu), space);
  EXPECT_EQ(&manager.temp_space(cpu), space);
  EXPECT_EQ(&manager.generator(cpu), &manager.generator(cpu));
  const ParallelGenerator* const parallel = &manager.parallel_generator(cpu);
  EXPECT_NE(&manager.parallel_generator(cpu), parallel);
  EXPECT_NE(&manager.parallel_generator(cpu), parallel);
  EXPECT_EQ(&manager.parallel_generator(cpu), parallel);
}

TEST(ResourceManager, NoTwoCopiesKindsOrRanksShareAStream) {
  std::set<std::uint64_t> streams;
  for (const std::uint64_t rank : {0UL, 1UL, 2UL, ResourceOptions::max_stream}) {
    ResourceManager manager({.seed = 5, .stream = rank});
    EXPECT_EQ(manager.generator(cpu).state(), (GeneratorState{5, rank, 0}));
    for (int copy = 0; copy < 4; ++copy) {
      streams.insert(manager.generator(cpu).state().stream);
      streams.insert(manager.parallel_generator(cpu).state().stream);
    }
  }
  EXPECT_EQ(streams.size(), 4 * 8);
}

TEST(ResourceManager, ThreadsShareTheCopiesEvenly) {
  ResourceManager manager;
  std::mutex mutex;
  std::map<const void*, int> turns;
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int thread = 0; thread < 4; ++thread) {
    threads.emplace_back([&] {
      for (int round = 0; round < 500; ++round) {
        Generator& generator = manager.generator(cpu);
        const auto lease = manager.temp_space(cpu).acquire(12);
        generator.uniform(lease.span<float>());
        const std::lock_guard lock(mutex);
        ++turns[&generator];
      }
    });
  }
  threads.clear();
  EXPECT_THAT(turns, ::testing::Each(::testing::Pair(::testing::_, 500)));
  EXPECT_EQ(manager.generator(cpu).offset(), 3 * 500);
}

TEST(ResourceManager, RefusesBadOptions) {
  EXPECT_THAT(message_of<InvalidArgument>([] { ResourceManager({.generator_copies = 0}); }),
              HasSubstr("generator_copies is 0"));
  EXPECT_THAT(message_of<InvalidArgument>([] { ResourceManager({.temp_space_copies = 1025}); }),
              HasSubstr("1 to 1024"));
  EXPECT_THAT(message_of<InvalidArgument>([] { ResourceManager({.stream = 1UL << 48U}); }),
              HasSubstr("below 2^48"));
}

/// The manager is made before CUDA starts, so it is destroyed after CUDA's own exit handlers.
[[noreturn]] void exit_with_a_busy_manager(Device device) {
  static ResourceManager manager;
  if (!device.is_cpu() && gpu_count() == 0) std::exit(0);
  {
    const auto lease = manager.temp_space(device).acquire(1 << 24);
    Buffer scratch = lease.span<float>();
    scratch.gpu = !device.is_cpu();
    manager.generator(device).normal(scratch);
    manager.parallel_generator(device).normal(scratch);
  }
  std::exit(0);
}

TEST(ResourceManager, AStaticOneShutsDownCleanly) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");  // A new process, where CUDA has not started.
  EXPECT_EXIT(exit_with_a_busy_manager(cpu), ::testing::ExitedWithCode(0), "^$");
  EXPECT_EXIT(exit_with_a_busy_manager(first_gpu), ::testing::ExitedWithCode(0), "^$");
}

class TwoDeviceManager : public OnGpu {
 protected:
  std::size_t used_on(int device) {
    return simulated_capacity - machine_of(*gpu).memory.free_bytes(device);
  }
};

TEST_P(TwoDeviceManager, MakesEachResourceOnFirstUseOnItsOwnDevice) {
  {
    ResourceManager manager;
    std::size_t used = 0;
    const auto expect_growth_on_second = [&](const char* resource) {
      EXPECT_GT(used_on(1), used) << resource;
      used = used_on(1);
      EXPECT_EQ(used_on(0), 0) << resource;
      EXPECT_EQ(gpu->current_device(), 0) << resource;
    };
    EXPECT_FALSE(gpu->has_context(1));
    EXPECT_EQ(manager.generator(second_gpu).device(), second_gpu);
    expect_growth_on_second("generator");
    EXPECT_EQ(manager.parallel_generator(second_gpu).device(), second_gpu);
    expect_growth_on_second("parallel generator");
    EXPECT_EQ(manager.temp_space(second_gpu).acquire(100).size(), 100);
    expect_growth_on_second("temporary space");
  }
  EXPECT_EQ(used_on(1), 0);
}

TEST_P(TwoDeviceManager, OneSeedReachesDevicesUsedBeforeAndAfter) {
  ResourceManager manager({.seed = 1, .stream = 3});
  const auto memory = allocate<float>(10);
  Generator& captured = manager.generator(first_gpu);
  const auto graph = capture([&] { captured.normal(on_gpu(memory, stream)); });
  gpu->launch(graph, stream);
  manager.parallel_generator(cpu).set_offset(9);

  manager.seed(2);
  EXPECT_EQ(&manager.generator(first_gpu), &captured);
  EXPECT_EQ(manager.generator(second_gpu).state(), (GeneratorState{2, 3, 0}));
  EXPECT_EQ(manager.parallel_generator(cpu).state(),
            manager.parallel_generator(second_gpu).state());
  gpu->launch(graph, stream);
  std::vector<float> expected(memory.size());
  Generator(2, 3).normal(expected);
  EXPECT_EQ(download(memory, stream), expected);
}

TEST_P(TwoDeviceManager, ADrawMayAskForResourcesWhileAnotherThreadSeeds) {
  ResourceManager manager({.seed = 1});
  const auto memory = allocate<float>(10);
  ParallelGenerator& captured = manager.parallel_generator(first_gpu);
  capture([&] { captured.normal(on_gpu(memory, stream)); });

  std::jthread seeder;
  captured.draw(10, stream, [&](const Draws& /*draws*/) {
    seeder = std::jthread([&] { manager.seed(2); });
    // The CPU's generators are restarted first; seed() then waits for this draw.
    while (manager.generator(cpu).state().seed != 2) std::this_thread::yield();
    EXPECT_EQ(manager.temp_space(first_gpu).acquire(8, stream).size(), 8);
  });
  seeder.join();
  EXPECT_EQ(captured.state().seed, 2);
}

TEST_P(TwoDeviceManager, RefusesADeviceThatIsNotThere) {
  ResourceManager manager;
  EXPECT_THAT(message_of<InvalidArgument>([&] { manager.generator(Device::cuda(2)); }),
              HasSubstr("cuda:2"));
  EXPECT_THAT(message_of<InvalidArgument>([&] { manager.temp_space(Device::cuda(-2)); }),
              HasSubstr("cuda:-2"));
}

INSTANTIATE_TEST_SUITE_P(Gpu, TwoDeviceManager, ::testing::Values(GpuKind::simulated),
                         name_of_gpu_kind);

}  // namespace
}  // namespace unisono::testing
