#include <vector>

#include "device/harness.hpp"
#include "unisono/device_guard.hpp"
#include "unisono/device_memory.hpp"
#include "unisono/event.hpp"
#include "unisono/stream.hpp"

namespace unisono::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

constexpr Device gpu0 = Device::cuda(0);
constexpr Device gpu1 = Device::cuda(1);
constexpr std::size_t capacity = 1 << 20;

class Owners : public ::testing::Test {
 protected:
  void TearDown() override { EXPECT_EQ(gpu->misuses(), std::vector<std::string>{}); }

  std::size_t bytes_in_use(Device device) {
    const DeviceGuard guard(device);
    return capacity - gpu->free_memory();
  }

  std::unique_ptr<TestGpu> gpu = simulated_gpu({.capacity = capacity, .independent_streams = true});
};

TEST_F(Owners, DevicesHaveNamesAndACount) {
  EXPECT_EQ(name_of(Device::cpu()), "cpu");
  EXPECT_EQ(name_of(gpu1), "cuda:1");
  EXPECT_EQ(gpu_count(), 2);
}

TEST_F(Owners, GuardRestoresEvenToNoDevice) {
  {
    const DeviceGuard outer(gpu1);
    EXPECT_FALSE(gpu->has_context(0));
    {
      DeviceGuard inner(gpu0);
      EXPECT_EQ(gpu->current_device(), 0);
      inner.set(gpu1);
      EXPECT_EQ(gpu->current_device(), 1);
      inner.set(gpu0);
    }
    EXPECT_EQ(gpu->current_device(), 1);
  }
  EXPECT_EQ(gpu->current_device(), std::nullopt);
}

TEST_F(Owners, GuardDoesNothingForTheCpu) {
  DeviceGuard guard(Device::cuda(-1));
  EXPECT_EQ(gpu->current_device(), std::nullopt);
  guard.set(gpu1);
  guard.set(Device::cpu());
  EXPECT_EQ(gpu->current_device(), 1);
}

TEST_F(Owners, MovedGuardRestoresOnce) {
  {
    DeviceGuard last;
    {
      DeviceGuard first(gpu1);
      last = DeviceGuard(std::move(first));
    }
    EXPECT_EQ(gpu->current_device(), 1);
    last = DeviceGuard(gpu0);
    EXPECT_EQ(gpu->current_device(), 0);
  }
  EXPECT_EQ(gpu->current_device(), std::nullopt);
}

TEST_F(Owners, BadDeviceIsNamed) {
  EXPECT_THAT(message_of<InvalidArgument>([] { DeviceGuard guard(Device::cuda(2)); }),
              AllOf(HasSubstr("cuda:2"), HasSubstr("2 GPUs")));
  EXPECT_THAT(message_of<InvalidArgument>([] { DeviceMemory(Device::cuda(-2), 0); }),
              HasSubstr("cuda:-2"));
  EXPECT_THAT(message_of<InvalidArgument>([] { Stream{Device::cpu()}; }), HasSubstr("CPU"));
  EXPECT_THAT(message_of<InvalidArgument>([] { Event{Device::cpu()}; }), HasSubstr("CPU"));
}

TEST_F(Owners, TouchOnlyTheirOwnDevice) {
  {
    const Stream stream(gpu1);
    Event event(gpu1);
    DeviceMemory memory(gpu1, 4);
    memory.copy_from_host(std::array{7}, 0, stream);
    event.record(stream);
    event.block(stream);
    event.synchronize();
    stream.synchronize();
    EXPECT_EQ(device::runtime().device_of(memory.data()), 1);
    EXPECT_TRUE(stream.device() == gpu1 && event.device() == gpu1 && memory.device() == gpu1);
  }
  EXPECT_FALSE(gpu->has_context(0));
  EXPECT_EQ(gpu->current_device(), std::nullopt);
}

TEST_F(Owners, EmptyOnesAreHarmless) {
  const Stream stream;
  Event event;
  stream.synchronize();
  event.block(stream);
  event.synchronize();
  EXPECT_TRUE(stream.empty() && event.empty() && event.done());
  EXPECT_THROW(event.record(stream), InvalidArgument);
  EXPECT_EQ(DeviceMemory().size(), 0U);
  EXPECT_FALSE(gpu->has_context(0));
  EXPECT_EQ(DeviceMemory(gpu1, 0).device(), gpu1);
}

TEST_F(Owners, EventHoldsTheDefaultStreamOfAnotherDevice) {
  const auto board = std::make_unique<Board>();
  const Stream stream(gpu1);
  Event event(gpu1);
  EXPECT_TRUE(event.done());
  {
    const DeviceGuard guard(gpu1);
    queue(stream, {wait_flag(board->pin(), 1)});
  }
  gpu->set_device(0);
  event.record(stream);
  event.block({});
  std::this_thread::sleep_for(a_while);
  EXPECT_FALSE(event.done());
  EXPECT_FALSE(gpu->idle({}));
  board->words[0] = 1;
  gpu->synchronize({});
  EXPECT_TRUE(event.done());
}

TEST_F(Owners, MemoryIsFreedOnceThroughMoves) {
  DeviceMemory kept(gpu0, 100);
  {
    DeviceMemory first(gpu1, 1000);
    kept = std::move(first);
  }
  EXPECT_EQ(kept.size(), 1000U);
  EXPECT_EQ(kept.device(), gpu1);
  EXPECT_EQ(bytes_in_use(gpu0), 0U);
  EXPECT_EQ(bytes_in_use(gpu1), 1000U);
  kept = {};
  EXPECT_EQ(bytes_in_use(gpu1), 0U);
}

TEST_F(Owners, MemoryCopiesRangesThatFit) {
  for (const Device device : {Device::cpu(), gpu1}) {
    SCOPED_TRACE(name_of(device));
    DeviceMemory memory(device, 16);
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(memory.data()) % 256, 0U);
    EXPECT_EQ(memory.span<double>().size(), 2U);
    memory.copy_from_host(std::vector{1, 2, 3, 4});
    memory.copy_from_host(std::vector{9}, 12);
    std::vector<int> tail(3);
    memory.copy_to_host(tail, 4);
    EXPECT_EQ(tail, (std::vector{2, 3, 9}));

    EXPECT_THAT(message_of<InvalidArgument>([&] { memory.copy_to_host(tail, 5); }),
                AllOf(HasSubstr("12 bytes at offset 5"), HasSubstr("16 bytes")));
    EXPECT_THROW(memory.copy_from_host(tail, SIZE_MAX - 3), InvalidArgument);
    EXPECT_THROW(memory.copy_from_host({nullptr, 1, DataType::int32}), InvalidArgument);
    EXPECT_THROW(memory.copy_to_host(DeviceMemory(gpu0, 4).span<int>()), InvalidArgument);
  }
}

TEST_F(Owners, CopyFollowsItsStreamAndRefusesCapture) {
  const DeviceMemory memory(gpu0, 4);
  const Stream stream(gpu0);
  const std::int32_t* const source = new_number(*gpu, 42);
  gpu->delay(a_while, stream);
  gpu->copy(memory.data(), source, 4, stream);
  std::array<std::int32_t, 1> value{};
  memory.copy_to_host(value, 0, stream);
  EXPECT_EQ(value[0], 42);

  gpu->begin_capture(stream);
  EXPECT_THROW(memory.copy_to_host(value, 0, stream), InvalidArgument);
  gpu->destroy_graph(gpu->end_capture(stream));
}

TEST_F(Owners, OutOfMemoryNamesSizeAndDevice) {
  EXPECT_THAT(message_of<OutOfMemory>([] { DeviceMemory(gpu1, 2'000'000); }),
              HasSubstr("2000000 bytes on cuda:1"));
  EXPECT_THAT(message_of<OutOfMemory>([] { DeviceMemory(Device::cpu(), SIZE_MAX / 2); }),
              HasSubstr("bytes on cpu"));
}

TEST_F(Owners, ForkedChildLeavesThemAlone) {
  std::optional<DeviceGuard> guard(gpu1);
  DeviceMemory memory(gpu1, 4);
  Stream stream(gpu1);
  Event event(gpu1);
  const Child child([&] {
    // A GPU that the child can use would take any release for a misuse.
    const auto own_gpu = simulated_gpu();
    own_gpu->set_device(0);
    memory = {};
    stream = {};
    event = {};
    guard.reset();
    EXPECT_EQ(own_gpu->current_device(), 0);
    EXPECT_TRUE(own_gpu->misuses().empty());
  });
}

TEST(WithoutAGpu, TheErrorSaysWhy) {
  if (real_gpu_present()) GTEST_SKIP() << "this machine has a GPU";
  const Child child([] {
    EXPECT_EQ(gpu_count(), 0);
    EXPECT_THAT(message_of<DeviceError>([] { DeviceMemory(gpu0, 1); }),
                AllOf(HasSubstr("cannot use a GPU: "), HasSubstr("CUDA")));
    EXPECT_THROW(device::runtime().device_of(&gpu0), DeviceError);
    EXPECT_EQ(DeviceMemory(Device::cpu(), 8).size(), 8U);
  });
}

}  // namespace
}  // namespace unisono::testing
