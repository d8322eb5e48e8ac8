// The simulated GPU must punish the mistakes that it is there to find.

#include "device/harness.hpp"

namespace unisono::testing {
namespace {

using device::EventScope;
using device::runtime;
using ::testing::HasSubstr;

TEST(SimulatedGpu, WaitAheadOfItsReleaseBlocksTheOneQueue) {
  const auto board = std::make_unique<Board>();
  const auto gpu = simulated_gpu();
  const StreamView waiter = gpu->create_stream();
  const StreamView releaser = gpu->create_stream();
  std::uint32_t* const flag = board->pin();
  queue(waiter, {wait_flag(flag, 1)});
  queue(releaser, {write_flag(flag, 1)});
  std::this_thread::sleep_for(a_while);
  EXPECT_FALSE(gpu->idle(releaser));
  board->words[0] = 1;
  gpu->synchronize(releaser);
}

TEST(SimulatedGpu, IndependentStreamsShowAMissingDependency) {
  const auto board = std::make_unique<Board>();
  const auto gpu = simulated_gpu({.independent_streams = true});
  const StreamView producer = gpu->create_stream();
  std::int32_t* const number = new_number(*gpu, 1);
  const std::int32_t* const update = new_number(*gpu, 2);
  queue(producer, {wait_flag(board->pin(), 1)});
  gpu->copy(number, update, 4, producer);
  EXPECT_EQ(read_number(*gpu, number, gpu->create_stream()), 1);
  board->words[0] = 1;
  EXPECT_EQ(read_number(*gpu, number, producer), 2);
}

TEST(SimulatedGpu, HostCannotReadItsMemory) {
  const auto gpu = simulated_gpu();
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  EXPECT_EQ(write(ends[1], gpu->allocate(1), 1), -1);  // EFAULT in place of a crash.
  EXPECT_EQ(write(ends[1], gpu->allocate(1, MemoryKind::managed), 1), 1);
  for (const int end : ends) close(end);
}

TEST(SimulatedGpu, KernelOutOfBoundsIsAStickyFault) {
  const auto gpu = simulated_gpu();
  gpu->copy(gpu->allocate(8), gpu->allocate(9), 9, {});
  EXPECT_THAT(message_of<DeviceError>([&] { gpu->synchronize({}); }), HasSubstr("illegal"));
  EXPECT_THROW(gpu->synchronize_device(), DeviceError);
  EXPECT_EQ(gpu->misuses().size(), 1U);
}

TEST(SimulatedGpu, FreeWaitsForTheDevice) {
  const auto gpu = simulated_gpu();
  const StreamView stream = gpu->create_stream();
  void* const memory = runtime().allocate(1);
  gpu->delay(a_while, stream);
  runtime().free(memory);
  EXPECT_TRUE(gpu->idle(stream));
}

TEST(SimulatedGpu, FlagsAFreeWhileAPeerHasTheMemoryMapped) {
  const auto board = std::make_unique<Board>();
  const auto gpu = simulated_gpu();
  const Child importer([&] {
    gpu->set_device(0);
    board->await(0, 1);
    runtime().import_memory(board->handle);
    board->words[0] = 2;
    board->await(0, 3);
  });
  void* const memory = gpu->allocate(64);
  board->handle = runtime().export_memory(memory).value().handle;
  board->words[0] = 1;
  board->await(0, 2);
  gpu->free(memory);
  board->words[0] = 3;
  EXPECT_EQ(gpu->misuses(),
            std::vector<std::string>{"freed 64 bytes that another process has mapped"});
}

TEST(SimulatedGpu, RefusesWhatCudaForbidsUnderCapture) {
  const auto gpu = simulated_gpu();
  const StreamView stream = gpu->create_stream();
  const StreamView other = gpu->create_stream();
  auto* const outside = runtime().create_event();
  auto* const inside = runtime().create_event();
  runtime().record(outside, other, EventScope::ordinary);
  const std::vector<std::function<void()>> mistakes{
      [&] { runtime().synchronize(stream); },
      [&] { runtime().finished(inside); },
      [&] { runtime().wait(stream, outside, EventScope::ordinary); },
      [&] { runtime().wait({}, inside, EventScope::ordinary); },
      [&] { gpu->allocate(1); },
  };
  for (const auto& mistake : mistakes) {
    gpu->begin_capture(stream);
    runtime().record(inside, stream, EventScope::ordinary);
    EXPECT_THROW(mistake(), DeviceError);
    EXPECT_THROW(gpu->end_capture(stream), DeviceError);
  }

  gpu->begin_capture(stream);
  runtime().record(inside, stream, EventScope::ordinary);
  runtime().wait(other, inside, EventScope::ordinary);
  gpu->delay({}, other);
  EXPECT_THAT(message_of<DeviceError>([&] { gpu->end_capture(stream); }), HasSubstr("joined"));
}

TEST(SimulatedGpu, RefusesAMissingOrWrongDevice) {
  const auto gpu = simulated_gpu();
  EXPECT_THROW(runtime().create_stream(), DeviceError);
  const StreamView stream = gpu->create_stream();
  gpu->set_device(1);
  EXPECT_THROW(runtime().launch({}, nullptr, stream), DeviceError);
  EXPECT_THROW(runtime().record(runtime().create_event(), stream, EventScope::ordinary),
               DeviceError);
}

}  // namespace
}  // namespace unisono::testing
