#include "reduce/gpu_steps.hpp"

#include <cuda_runtime.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>

#include "samples.hpp"
#include "support/host_steps.hpp"

namespace unisono::testing {
namespace {

using reduce::StepKind;
using reduce::StepList;

constexpr std::array folding_kinds{StepKind::fold, StepKind::inclusive_scan,
                                   StepKind::exclusive_scan};

void check(int error) {
  if (error != cudaSuccess) {
    throw std::runtime_error(cudaGetErrorString(static_cast<cudaError_t>(error)));
  }
}

/// Where the buffers of a step start, modulo 256 bytes.
enum class Layout : std::uint8_t { aligned, shifted_alike, elements_aligned, arbitrary };
constexpr std::array layouts{Layout::aligned, Layout::shifted_alike, Layout::elements_aligned,
                             Layout::arbitrary};

struct Case {
  StepKind kind = StepKind::fold;
  DataType type = DataType::float32;
  Op op = Op::sum;
  std::size_t count = 0;
  std::size_t sources = 2;
  std::size_t destinations = 0;  ///< 0 for in place.
  Layout layout = Layout::aligned;
};

class Graph {
 public:
  Graph(const StepList& steps, const reduce::AbortSignal* abort) {
    cudaGraph_t graph = nullptr;
    check(cudaStreamBeginCapture(cudaStreamPerThread, cudaStreamCaptureModeGlobal));
    check(reduce::launch_steps(steps, abort, cudaStreamPerThread));
    check(cudaStreamEndCapture(cudaStreamPerThread, &graph));
    check(cudaGraphGetNodes(graph, nullptr, &nodes_));
    check(cudaGraphInstantiateWithFlags(&executable_, graph, 0));
    check(cudaGraphDestroy(graph));
  }
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph() { cudaGraphExecDestroy(executable_); }

  [[nodiscard]] std::size_t nodes() const { return nodes_; }
  void launch() const { check(cudaGraphLaunch(executable_, cudaStreamPerThread)); }

 private:
  cudaGraphExec_t executable_ = nullptr;
  std::size_t nodes_ = 0;
};

/// Builds the same steps over a block of GPU memory and over its image on the host.
class GpuSteps : public ::testing::Test {
 protected:
  void SetUp() override {
    int devices = 0;
    if (cudaGetDeviceCount(&devices) != cudaSuccess || devices == 0) GTEST_SKIP() << "no GPU";
    check(reduce::load_step_kernels());
    check(cudaMalloc(&gpu_, capacity));
    image_.reserve(capacity);
  }
  void TearDown() override { cudaFree(gpu_); }

  void add(const Case& step, std::span<const ByteVector> contents = {}) {
    const std::size_t element = size_of(step.type);
    const std::size_t common = random() % 16 * element;
    const auto place_next = [&](const ByteVector& content) {
      const std::array<std::size_t, 4> shifts{0, common, random() % 16 * element, random() % 256};
      const std::size_t offset = place(content, shifts[static_cast<std::size_t>(step.layout)]);
      buffers_.push_back({step, offset});
      return offset;
    };
    std::vector<std::size_t> sources(step.sources);
    for (std::size_t i = 0; i < sources.size(); ++i) {
      sources[i] = place_next(contents.empty() ? sample_elements(step.type, step.count, random)
                                               : contents[i]);
    }
    std::vector<std::size_t> destinations(step.destinations);
    for (std::size_t& offset : destinations) offset = place_next(ByteVector(step.count * element));
    if (destinations.empty()) destinations = sources;
    if (step.kind == StepKind::swap) std::ranges::reverse(destinations);

    on_both([&](StepList& list, std::byte* base) {
      list.begin(step.kind, step.count * element, step.type, step.op);
      for (const std::size_t offset : sources) list.add_source(base + offset);
      for (const std::size_t offset : destinations) list.add_destination(base + offset);
    });
    if (step.op == Op::scaled_sum) add_scales(step);
  }

  void upload() { check(cudaMemcpy(gpu_, image_.data(), image_.size(), cudaMemcpyHostToDevice)); }

  /// Compares all of the memory, so the gaps between buffers serve as guards.
  void expect_image() {
    check(cudaDeviceSynchronize());
    ByteVector actual(image_.size());
    check(cudaMemcpy(actual.data(), gpu_, actual.size(), cudaMemcpyDeviceToHost));
    for (const auto& [step, offset] : buffers_) {
      const std::size_t bytes = step.count * size_of(step.type);
      ASSERT_TRUE(same_elements(step.type, {&actual[offset], bytes}, {&image_[offset], bytes}))
          << "kind " << static_cast<int>(step.kind) << ", " << name_of(step.op) << ", "
          << step.sources << " sources of " << step.count << ", " << step.destinations
          << " destinations, layout " << static_cast<int>(step.layout);
      std::memcpy(&actual[offset], &image_[offset], bytes);
    }
    EXPECT_TRUE(actual == image_) << "a byte between buffers changed";
  }

  /// Runs and forgets the steps added so far.
  void expect_hosts_bits() {
    upload();
    check(reduce::launch_steps(gpu_steps, nullptr, {}));
    run_steps_on_host(host_steps);
    expect_image();
    on_both([](StepList& list, std::byte* /*base*/) { list.clear(); });
    buffers_.clear();
    image_.clear();
  }

  /// Captures the steps, and forgets them.
  Graph capture(const reduce::AbortSignal* abort = nullptr) {
    return {std::exchange(gpu_steps, {}), abort};
  }

  StepList gpu_steps, host_steps;
  Random random{1};

 private:
  static constexpr std::size_t capacity = 64 << 20;

  template <class Function>
  void on_both(Function function) {
    function(gpu_steps, gpu_);
    function(host_steps, image_.data());
  }

  std::size_t place(const ByteVector& content, std::size_t shift) {
    const std::size_t offset = (image_.size() + 256) / 256 * 256 + shift;
    if (offset + content.size() + 32 > capacity) throw std::length_error("the steps do not fit");
    image_.resize(offset + content.size() + 32, std::byte{0xA5});
    std::ranges::copy(content, &image_[offset]);
    return offset;
  }

  void add_scales(const Case& step) {
    for (const reduce::ScaleBits bits : sample_scales(step.type, step.sources, random)) {
      const bool in_memory = random() % 2 == 0;
      const std::size_t offset = in_memory ? place(sample_elements(step.type, 1, random), 0) : 0;
      on_both([&](StepList& list, std::byte* base) {
        list.add_scale({in_memory ? base + offset : nullptr, bits});
      });
    }
  }

  std::byte* gpu_ = nullptr;
  ByteVector image_;
  std::vector<std::pair<Case, std::size_t>> buffers_;
};

TEST_F(GpuSteps, EveryKindTypeAndOperatorGivesTheHostsBits) {
  for (const auto& [type, op] : defined_pairs()) {
    for (const StepKind kind : folding_kinds) {
      for (const Layout layout : layouts) {
        for (const std::size_t most_bytes : {100, 20000}) {
          const std::size_t sources = 1 + random() % 5;
          const std::size_t apart = kind == StepKind::fold ? 1 + random() % 3 : sources;
          const std::size_t count = random() % most_bytes / size_of(type);
          add({kind, type, op, count, sources, random() % 2 * apart, layout});
        }
      }
    }
    ASSERT_NO_FATAL_FAILURE(expect_hosts_bits());
  }
}

TEST_F(GpuSteps, EverySmallCodeGivesTheHostsBits) {
  std::vector<ByteVector> codes(2, ByteVector(1 << 17));
  for (std::size_t i = 0; i < codes[0].size(); ++i) {
    // Every 16-bit code, and with it every pair of bytes.
    codes[0][i] = static_cast<std::byte>(i % 2 == 0 ? i >> 1 : i >> 9);
    codes[1][i] = static_cast<std::byte>(i % 2 == 0 ? i >> 9 : i >> 1);
  }
  for (const auto& [type, op] : defined_pairs()) {
    if (size_of(type) <= 2) add({StepKind::fold, type, op, (1 << 17) / size_of(type)}, codes);
  }
  expect_hosts_bits();
}

TEST_F(GpuSteps, CopiesAndSwapsAtEveryAlignment) {
  for (const DataType grain :
       {DataType::uint8, DataType::uint16, DataType::uint32, DataType::uint64}) {
    for (const Layout layout : layouts) {
      for (const std::size_t count : {0, 1, 3, 15, 16, 17, 255, 4097, 70001}) {
        add({StepKind::copy, grain, Op::sum, count, 1, 1 + random() % 3, layout});
        add({StepKind::swap, grain, Op::sum, count, 2, 0, layout});
      }
    }
  }
  expect_hosts_bits();
}

TEST_F(GpuSteps, LongStepsTakeManyBlocks) {
  for (const Layout layout : layouts) {
    for (const StepKind kind : folding_kinds) {
      add({kind, DataType::bfloat16, Op::average, 100003, 3, 0, layout});
      add({kind, DataType::float32, Op::sum, 50001, 2, 0, layout});
    }
    add({StepKind::copy, DataType::uint8, Op::sum, 300007, 1, 2, layout});
    add({StepKind::swap, DataType::uint8, Op::sum, 300007, 2, 0, layout});
  }
  expect_hosts_bits();
}

TEST_F(GpuSteps, TakesTheLargestSteps) {
  for (const StepKind kind : folding_kinds) {
    add({kind, DataType::int32, Op::scaled_sum, 100, 1024, 1024});
  }
  expect_hosts_bits();
}

TEST_F(GpuSteps, SplitsAListThatOverflows) {
  for (int i = 0; i < 3000; ++i) add({.count = random() % 40, .sources = 3});
  expect_hosts_bits();
}

TEST_F(GpuSteps, AHundredStepsAreOneKernelThatAGraphKeeps) {
  for (int i = 0; i < 100; ++i) add({.count = 256, .sources = 4, .destinations = 4});
  upload();
  const Graph graph = capture();
  EXPECT_EQ(graph.nodes(), 1);
  graph.launch();
  run_steps_on_host(host_steps);
  expect_image();
}

TEST_F(GpuSteps, DoesNothingOnceAborted) {
  reduce::AbortSignal* abort = nullptr;
  check(cudaHostAlloc(&abort, sizeof(*abort), cudaHostAllocMapped));
  *abort = {};
  add({.count = 1 << 20});  // Enough for every multiprocessor.
  upload();
  const StepList steps = gpu_steps;
  const Graph graph = capture(abort);
  const auto launch_both_ways = [&] {
    check(reduce::launch_steps(steps, abort, {}));
    graph.launch();
  };
  launch_both_ways();
  run_steps_on_host(host_steps);
  run_steps_on_host(host_steps);
  expect_image();
  abort->raise();
  launch_both_ways();
  expect_image();
  check(cudaFreeHost(abort));
}

TEST_F(GpuSteps, RefusesAnUndefinedOperator) {
  add({.op = Op::bit_and, .count = 1});
  EXPECT_EQ(reduce::launch_steps(gpu_steps, nullptr, {}), cudaErrorInvalidValue);
}

TEST_F(GpuSteps, ReachesPastFourGibibytes) {
  constexpr std::size_t bytes = (std::size_t{4} << 30) + 4099;
  std::byte* buffer = nullptr;
  if (cudaMalloc(&buffer, bytes + 1) != cudaSuccess) GTEST_SKIP() << "too little GPU memory";
  check(cudaMemset(buffer, 3, bytes + 1));
  gpu_steps.begin(StepKind::fold, bytes, DataType::uint8, Op::sum);
  gpu_steps.add_source(buffer);
  gpu_steps.add_source(buffer);
  gpu_steps.add_destination(buffer);
  check(reduce::launch_steps(gpu_steps, nullptr, {}));

  ByteVector expected(8192, std::byte{6});
  ByteVector actual(expected.size());
  check(cudaMemcpy(actual.data(), buffer, actual.size(), cudaMemcpyDeviceToHost));
  EXPECT_TRUE(same_elements(DataType::uint8, actual, expected));
  expected.back() = std::byte{3};
  check(cudaMemcpy(actual.data(), buffer + bytes + 1 - actual.size(), actual.size(),
                   cudaMemcpyDeviceToHost));
  EXPECT_TRUE(same_elements(DataType::uint8, actual, expected));
  check(cudaFree(buffer));
}

}  // namespace
}  // namespace unisono::testing
