#pragma once

#include <gmock/gmock.h>

#include <bit>
#include <memory>
#include <span>
#include <vector>

#include "device/random/gpu_kernels.hpp"
#include "device/random/host_fill.hpp"
#include "support/simulated/simulated_runtime.hpp"
#include "support/test_gpu.hpp"

namespace unisono::testing {

/// The generator's kernels on a simulated GPU. One that is given another device's memory fails the
/// test.
class SimulatedKernels final : public random::GpuKernels {
 public:
  explicit SimulatedKernels(TestGpu& gpu) : machine_(machine_of(gpu)) {
    random::replace_gpu_kernels(this);
  }
  ~SimulatedKernels() override { random::replace_gpu_kernels(nullptr); }

  void fill(const random::Fill& fill, const Draws& draws, StreamView stream) override {
    random::Fill resolved = fill;
    resolved.out = resolve(fill.out, draws.size() * size_of(fill.type));
    // As a GPU sees them: the bytes of a kernel parameter, with a device address among them.
    auto parameter = std::bit_cast<DrawsLayout>(draws);
    if (parameter.live != nullptr) parameter.live = resolve_state(parameter.live);
    submit(stream, [=] { random::fill_on_host(resolved, std::bit_cast<Draws>(parameter)); });
  }

  void advance(GeneratorState* state, std::uint64_t count, StreamView stream) override {
    submit(stream, [resolved = resolve_state(state), count] { resolved->offset += count; });
  }

  int launches = 0;

 private:
  struct DrawsLayout {
    GeneratorState start;
    std::uint64_t count;
    const GeneratorState* live;
  };

  void* resolve(const void* address, std::size_t bytes) {
    EXPECT_EQ(machine_.memory.device_of(address), machine_.current_device());
    return machine_.memory.resolve(address, bytes);
  }

  GeneratorState* resolve_state(const GeneratorState* state) {
    return static_cast<GeneratorState*>(resolve(state, sizeof(GeneratorState)));
  }

  void submit(StreamView stream, const std::function<void()>& kernel) {
    ++launches;
    machine_.streams.submit({stream, machine_.current_device().value_or(-1)}, [kernel] {
      kernel();
      return true;
    });
  }

  simulated::Machine& machine_;
};

enum class GpuKind : std::uint8_t { simulated, real };

inline std::string name_of_gpu_kind(const ::testing::TestParamInfo<GpuKind>& test) {
  return test.param == GpuKind::real ? "real" : "simulated";
}

/// A GPU with two streams on device 0. The simulated one has two devices, and streams that overtake
/// each other.
class OnGpu : public ::testing::TestWithParam<GpuKind> {
 protected:
  static constexpr std::size_t simulated_capacity = std::size_t{1} << 28U;

  void SetUp() override {
    if (GetParam() == GpuKind::real) {
      gpu = real_gpu();
      if (!gpu) GTEST_SKIP() << "no GPU";
    } else {
      gpu = simulated_gpu({.capacity = simulated_capacity, .independent_streams = true});
      kernels = std::make_unique<SimulatedKernels>(*gpu);
    }
    gpu->set_device(0);
    stream = gpu->create_stream();
    other_stream = gpu->create_stream();
  }

  void TearDown() override {
    if (!gpu) return;
    gpu->synchronize_device();
    EXPECT_THAT(gpu->misuses(), ::testing::IsEmpty());
  }

  /// On the current device, until the process ends.
  template <class T>
  std::span<T> allocate(std::size_t count) {
    return {static_cast<T*>(gpu->allocate(count * sizeof(T))), count};
  }

  template <class T>
  std::vector<T> download(std::span<T> memory, StreamView after) {
    std::vector<T> values(memory.size());
    gpu->download(values.data(), memory.data(), memory.size_bytes(), after);
    return values;
  }

  TestGpu::Graph capture(const std::function<void()>& work) {
    gpu->begin_capture(stream);
    work();
    return gpu->end_capture(stream);
  }

  std::unique_ptr<TestGpu> gpu;
  std::unique_ptr<SimulatedKernels> kernels;
  StreamView stream;
  StreamView other_stream;
};

}  // namespace unisono::testing
