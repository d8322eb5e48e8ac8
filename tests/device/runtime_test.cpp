// What the engines count on, shown for the real GPU and for the simulated ones alike.

#include <vector>

#include "device/harness.hpp"

namespace unisono::testing {
namespace {

using device::EventScope;
using device::runtime;

enum class Kind : std::uint8_t { one_queue, independent_streams, real };

class RuntimeContract : public ::testing::TestWithParam<Kind> {
 protected:
  void SetUp() override {
    if (GetParam() == Kind::real && !real_gpu_present()) GTEST_SKIP() << "no GPU";
  }

  /// Each body gets a process in which CUDA has not yet started.
  static Child spawn(const std::function<void(TestGpu&)>& body) {
    return Child([&] {
      const auto gpu = GetParam() == Kind::real
                           ? real_gpu()
                           : simulated_gpu({.independent_streams = GetParam() != Kind::one_queue});
      body(*gpu);
      EXPECT_TRUE(gpu->misuses().empty());
    });
  }

  /// The same, with device 0 selected, the board pinned and a stream made.
  Child spawn_ready(const std::function<void(TestGpu&)>& body) {
    return spawn([&](TestGpu& gpu) {
      runtime().select(0);
      runtime().load_kernels();
      flags = board->pin();
      stream = runtime().create_stream();
      body(gpu);
    });
  }

  /// Queues `total += term`.
  void add(void* total, const void* term, const reduce::AbortSignal* abort = nullptr) const {
    reduce::StepList steps;
    steps.begin(reduce::StepKind::fold, 4, DataType::int32, Op::sum);
    steps.add_source(static_cast<const std::byte*>(total));
    steps.add_source(static_cast<const std::byte*>(term));
    steps.add_destination(static_cast<std::byte*>(total));
    runtime().launch(steps, abort, stream);
  }

  /// Captures `total += 1` while `meanwhile` runs on this thread and then on another.
  void expect_capture_survives(TestGpu& gpu, const std::function<void()>& meanwhile) const {
    std::int32_t* const total = new_number(gpu, 0);
    const std::int32_t* const one = new_number(gpu, 1);
    gpu.begin_capture(stream);
    add(total, one);
    meanwhile();
    std::thread([&] {
      runtime().select(0);
      EXPECT_NO_THROW(meanwhile());
    }).join();
    gpu.launch(gpu.end_capture(stream), stream);
    EXPECT_EQ(read_number(gpu, total, stream), 1);
  }

  const std::unique_ptr<Board> board = std::make_unique<Board>();
  std::uint32_t* flags = nullptr;
  StreamView stream;
};

TEST_P(RuntimeContract, OnlySelectMakesAContext) {
  spawn([](TestGpu& gpu) {
    const int last = runtime().device_count() - 1;
    EXPECT_NE(runtime().uuid(last), device::Uuid{});
    EXPECT_EQ(runtime().current_device(), std::nullopt);
    EXPECT_EQ(runtime().device_of(&last), std::nullopt);
    EXPECT_EQ(runtime().device_of(nullptr), std::nullopt);
    EXPECT_FALSE(runtime().host_cannot_access(&last));
    EXPECT_THROW(runtime().select(last + 1), DeviceError);
    EXPECT_THROW(runtime().create_stream(), DeviceError);
    for (int device = 0; device <= last; ++device) EXPECT_FALSE(gpu.has_context(device));

    void* const no_device = runtime().select(last);
    runtime().load_kernels();
    void* const memory = runtime().allocate(8);
    runtime().restore(runtime().select(last));
    EXPECT_EQ(gpu.current_device(), last);
    runtime().restore(no_device);
    EXPECT_EQ(runtime().device_of(memory), last);
    EXPECT_TRUE(runtime().host_cannot_access(memory));
    EXPECT_EQ(gpu.current_device(), std::nullopt);
    for (int device = 0; device <= last; ++device)
      EXPECT_EQ(gpu.has_context(device), device == last);
  });
}

TEST_P(RuntimeContract, KnowsEachKindOfMemory) {
  spawn_ready([&](TestGpu& gpu) {
    for (const auto kind :
         {MemoryKind::plain, MemoryKind::pooled, MemoryKind::vmm, MemoryKind::managed}) {
      SCOPED_TRACE(static_cast<int>(kind));
      auto* const base = static_cast<std::byte*>(gpu.allocate(4 << 20, kind));
      std::byte* const inside = base + 1000;
      EXPECT_EQ(runtime().device_of(inside), 0);
      EXPECT_EQ(runtime().host_cannot_access(inside), kind != MemoryKind::managed);
      const auto shared = runtime().export_memory(inside);
      EXPECT_EQ(shared.has_value(), kind == MemoryKind::plain);
      EXPECT_TRUE(!shared || (shared->base == base && shared->bytes == 4 << 20));
      const std::int32_t pageable = 17;
      runtime().copy(inside, &pageable, 4, stream);
      EXPECT_EQ(read_number(gpu, inside, stream), 17);
      gpu.free(base);
    }
    EXPECT_EQ(runtime().device_of(board.get()), std::nullopt);
    EXPECT_FALSE(runtime().host_cannot_access(board.get()));
    EXPECT_FALSE(runtime().export_memory(board.get()));
    EXPECT_FALSE(runtime().export_memory(&gpu));
    EXPECT_TRUE(runtime().is_per_thread(gpu.per_thread_stream()));
    EXPECT_FALSE(runtime().is_per_thread(stream) || runtime().is_per_thread({}));
  });
}

TEST_P(RuntimeContract, ErrorsAndForksDoNoLastingHarm) {
  spawn_ready([&](TestGpu& gpu) {
    EXPECT_THROW(runtime().allocate(std::size_t{1} << 42U), OutOfMemory);
    EXPECT_THROW(board->pin(), DeviceError);
    std::int32_t* const number = new_number(gpu, 3);
    {
      const Child child([&] {
        EXPECT_EQ(runtime().device_count(), 0);
        EXPECT_FALSE(runtime().host_cannot_access(board.get()));
        EXPECT_THAT(message_of<DeviceError>([] { runtime().select(0); }),
                    ::testing::HasSubstr("fork"));
        runtime().free(number);
      });
    }
    add(number, number);
    gpu.delay({}, stream);  // Would report an error that was left behind.
    EXPECT_EQ(read_number(gpu, number, stream), 6);
  });
}

TEST_P(RuntimeContract, FlagsWaitAcrossWrapAroundAndKeepOrderInLongLists) {
  spawn_ready([&](TestGpu& gpu) {
    board->words[0] = UINT32_MAX - 1;
    queue(stream,
          {wait_flag(flags, UINT32_MAX - 5), write_flag(flags + 1, 1), wait_flag(flags, 2)});
    board->await(1, 1);
    std::this_thread::sleep_for(a_while);
    EXPECT_FALSE(gpu.idle(stream));
    board->words[0] = 3;
    runtime().synchronize(stream);

    std::vector<device::FlagOp> chain;
    for (std::uint32_t i = 2; i < 400; ++i) {
      chain.push_back(write_flag(flags + i, i));
      chain.push_back(wait_flag(flags + i, i));
    }
    runtime().queue(stream, chain);
    queue(stream, {});
    runtime().synchronize(stream);
    for (std::uint32_t i = 2; i < 400; ++i) ASSERT_EQ(board->words[i], i);
  });
}

TEST_P(RuntimeContract, FlagWriteFollowsEarlierWork) {
  spawn_ready([&](TestGpu& gpu) {
    const std::int32_t* const number = new_number(gpu, 99);
    gpu.delay(a_while, stream);
    runtime().copy(&board->words[1], number, 4, stream);
    queue(stream, {write_flag(flags, 1)});
    board->await(0, 1);
    EXPECT_EQ(board->words[1], 99U);
  });
}

TEST_P(RuntimeContract, KernelReadsTheAbortSignalWhenItStarts) {
  spawn_ready([&](TestGpu& gpu) {
    std::int32_t* const number = new_number(gpu, 1);
    const auto* const abort =
        reinterpret_cast<const reduce::AbortSignal*>(flags + board->words.size());
    add(number, number, abort);
    queue(stream, {write_flag(flags + 2, 1), wait_flag(flags, 1)});
    add(number, number, abort);
    board->await(2, 1);
    board->abort.raise();
    board->words[0] = 1;
    EXPECT_EQ(read_number(gpu, number, stream), 2);
  });
}

TEST_P(RuntimeContract, EventKeepsThePointOfItsRecord) {
  spawn_ready([&](TestGpu& gpu) {
    const StreamView other = runtime().create_stream();
    std::int32_t* const number = new_number(gpu, 1);
    auto* const event = runtime().create_event();
    EXPECT_TRUE(runtime().finished(event));
    // Outside a capture both scopes mean the same.
    for (const auto scope : {EventScope::ordinary, EventScope::external}) {
      const std::uint32_t round = board->words[0] + 1;
      queue(stream, {wait_flag(flags, round)});
      gpu.delay(a_while, stream);
      add(number, number);
      runtime().record(event, stream, scope);
      runtime().wait(other, event, scope);
      EXPECT_FALSE(runtime().finished(event));
      runtime().record(event, {}, scope);
      board->words[0] = round;
      EXPECT_EQ(read_number(gpu, number, other), 1 << round);
      runtime().synchronize(event);
      EXPECT_TRUE(runtime().finished(event));
    }
    runtime().destroy_event(event);
    runtime().destroy_stream(other);
  });
}

TEST_P(RuntimeContract, ProcessesShareMemoryAndOrderItByFlags) {
  enum Word : std::uint8_t { stage, ready, done };
  const Child exporter = spawn_ready([&](TestGpu& gpu) {
    auto* const memory = static_cast<std::byte*>(runtime().allocate(2 << 20));
    const std::int32_t* const input = new_number(gpu, 21);
    board->handle = runtime().export_memory(memory + 512).value().handle;
    EXPECT_THROW(runtime().import_memory(board->handle), DeviceError);
    board->words[stage] = 1;
    board->await(stage, 2);
    gpu.delay(a_while, stream);
    gpu.copy(memory + 512, input, 4, stream);
    queue(stream, {write_flag(flags + ready, 1), wait_flag(flags + done, 1)});
    EXPECT_EQ(read_number(gpu, memory + 512, stream), 42);
    board->await(stage, 3);
    runtime().free(memory);
  });
  const Child importer = spawn_ready([&](TestGpu& /*gpu*/) {
    board->await(stage, 1);
    auto* const memory = static_cast<std::byte*>(runtime().import_memory(board->handle));
    EXPECT_EQ(runtime().import_memory(board->handle), memory);
    runtime().close_import(memory);
    EXPECT_EQ(runtime().device_of(memory), 0);
    queue(stream, {wait_flag(flags + ready, 1)});
    add(memory + 512, memory + 512);
    queue(stream, {write_flag(flags + done, 1)});
    board->words[stage] = 2;
    runtime().synchronize(stream);
    runtime().close_import(memory);
    board->words[stage] = 3;
  });
}

TEST_P(RuntimeContract, GraphReplaysFlagsAndAJoinedStream) {
  spawn_ready([&](TestGpu& gpu) {
    const StreamView side = runtime().create_stream();
    auto* const event = runtime().create_event();
    std::int32_t* const total = new_number(gpu, 0);
    std::int32_t* const term = new_number(gpu, 0);

    EXPECT_EQ(runtime().capture_id(stream), 0U);
    gpu.begin_capture(stream);
    queue(stream, {wait_flag(flags, 1), write_flag(flags, 0)});
    runtime().record(event, stream, EventScope::ordinary);
    runtime().wait(side, event, EventScope::ordinary);
    EXPECT_NE(runtime().capture_id(stream), 0U);
    EXPECT_EQ(runtime().capture_id(side), runtime().capture_id(stream));
    gpu.delay(a_while / 10, side);
    runtime().copy(term, &board->words[2], 4, side);
    runtime().record(event, side, EventScope::ordinary);
    runtime().wait(stream, event, EventScope::ordinary);
    add(total, term);
    queue(stream, {write_flag(flags + 1, 1)});
    const TestGpu::Graph graph = gpu.end_capture(stream);
    EXPECT_EQ(runtime().capture_id(side), 0U);

    for (const std::uint32_t value : {1, 20, 300}) {
      gpu.launch(graph, stream);
      std::this_thread::sleep_for(a_while);
      EXPECT_EQ(board->words[1], 0U);
      board->words[2] = value;
      board->words[0] = 1;
      runtime().synchronize(stream);
      EXPECT_EQ(board->words[0], 0U);
      EXPECT_EQ(board->words[1].exchange(0), 1U);
    }
    EXPECT_EQ(read_number(gpu, total, stream), 321);
    gpu.destroy_graph(graph);
  });
}

TEST_P(RuntimeContract, ExternalEventsMeetOutsideWorkAtEachReplay) {
  spawn_ready([&](TestGpu& gpu) {
    const StreamView outside = runtime().create_stream();
    auto* const chain = runtime().create_event();
    std::int32_t* const total = new_number(gpu, 1);
    std::int32_t* const term = new_number(gpu, 0);

    runtime().record(chain, outside, EventScope::ordinary);
    gpu.begin_capture(stream);
    runtime().wait(stream, chain, EventScope::external);
    gpu.delay(a_while / 4, stream);
    add(total, term);
    runtime().record(chain, stream, EventScope::external);
    const TestGpu::Graph graph = gpu.end_capture(stream);

    // Each round doubles the total, but only if the two streams take turns.
    for (int round = 0; round < 4; ++round) {
      gpu.delay(a_while / (round % 2 == 0 ? 2 : 20), outside);
      gpu.copy(term, total, 4, outside);
      runtime().record(chain, outside, EventScope::ordinary);
      gpu.launch(graph, stream);
      runtime().wait(outside, chain, EventScope::ordinary);
    }
    runtime().synchronize(chain);
    EXPECT_TRUE(runtime().finished(chain));
    EXPECT_EQ(read_number(gpu, total, outside), 16);
  });
}

TEST_P(RuntimeContract, MakingAndQueryingSpoilNoCapture) {
  spawn_ready([&](TestGpu& gpu) {
    std::vector<std::unique_ptr<Board>> pinned;
    expect_capture_survives(gpu, [&] {
      void* const memory = runtime().allocate(64);
      EXPECT_EQ(runtime().device_of(memory), 0);
      EXPECT_TRUE(runtime().export_memory(memory));
      runtime().load_kernels();
      const StreamView own = runtime().create_stream();
      auto* const event = runtime().create_event();
      queue(own, {write_flag(pinned.emplace_back(std::make_unique<Board>())->pin(), 1)});
      runtime().record(event, own, EventScope::ordinary);
      runtime().synchronize(event);
      EXPECT_TRUE(runtime().finished(event));
      runtime().synchronize(own);
      runtime().destroy_event(event);
      runtime().destroy_stream(own);
    });
  });
}

TEST_P(RuntimeContract, ReleasingMemorySpoilsNoCapture) {
  spawn_ready([&](TestGpu& gpu) {
    expect_capture_survives(gpu, [] {
      void* const memory = runtime().allocate(4 << 20);
      runtime().free(memory);
      EXPECT_EQ(runtime().device_of(memory), std::nullopt);
      const auto page = std::make_unique<Board>();
      for (int round = 0; round < 2; ++round) {
        page->pin();
        runtime().unpin(page.get());
      }
    });
  });
}

std::string name_of_kind(const ::testing::TestParamInfo<Kind>& test) {
  constexpr std::array names{"one_queue", "independent_streams", "real"};
  return names.at(test.index);
}

INSTANTIATE_TEST_SUITE_P(Gpu, RuntimeContract,
                         ::testing::Values(Kind::one_queue, Kind::independent_streams, Kind::real),
                         name_of_kind);

}  // namespace
}  // namespace unisono::testing
