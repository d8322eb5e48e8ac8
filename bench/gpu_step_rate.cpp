// Prints the rate of the step kernel beside that of cudaMemcpy, counting bytes read and written.

#include <cuda_runtime.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <functional>
#include <stdexcept>
#include <utility>

#include "reduce/gpu_steps.hpp"

namespace {

using unisono::DataType;
using unisono::Op;
using unisono::reduce::AbortSignal;
using unisono::reduce::StepKind;
using unisono::reduce::StepList;

constexpr std::size_t large_bytes = 256 << 20;

void check(int error) {
  if (error != cudaSuccess) {
    throw std::runtime_error(cudaGetErrorString(static_cast<cudaError_t>(error)));
  }
}

/// The median time of one call when calls are queued back to back.
double microseconds(const std::function<int()>& call, int calls) {
  cudaEvent_t start = nullptr;
  cudaEvent_t stop = nullptr;
  check(cudaEventCreate(&start));
  check(cudaEventCreate(&stop));
  std::array<float, 5> milliseconds{};
  for (float& time : milliseconds) {
    check(call());
    check(cudaEventRecord(start));
    for (int i = 0; i < calls; ++i) check(call());
    check(cudaEventRecord(stop));
    check(cudaEventSynchronize(stop));
    check(cudaEventElapsedTime(&time, start, stop));
  }
  check(cudaEventDestroy(start));
  check(cudaEventDestroy(stop));
  std::ranges::sort(milliseconds);
  return 1e3 * milliseconds[milliseconds.size() / 2] / calls;
}

class Bench {
 public:
  Bench() {
    check(unisono::reduce::load_step_kernels());
    check(cudaHostAlloc(&abort_, sizeof(*abort_), cudaHostAllocMapped));
    *abort_ = {};
    for (std::byte*& buffer : buffers_) {
      check(cudaMalloc(&buffer, large_bytes + 256));
      check(cudaMemset(buffer, 1, large_bytes + 256));
    }
    copy_rate_ = 2 * large_bytes / memcpy_time(large_bytes);
  }

  void print_large() const {
    fmt::print("cudaMemcpy of 256 MiB: {:.0f} GB/s. Percent of that:\n", copy_rate_ / 1e3);
    fmt::print("{:28}{:>9}{:>9}{:>9}\n", "", "GB/s", "percent", "no abort");
    for (const std::size_t buffers : {2, 4}) {
      for (const DataType type : {DataType::float32, DataType::bfloat16, DataType::float8_e4m3}) {
        print_row(name_of(type), in_place(StepKind::fold, type, buffers, large_bytes));
      }
      print_row("scan",
                in_place(StepKind::inclusive_scan, DataType::float32, buffers, large_bytes));
      print_row("misaligned",
                in_place(StepKind::fold, DataType::float32, buffers, large_bytes, 1, 4));
    }
    print_row("copy", copy(large_bytes));
  }

  void print_copies() const {
    fmt::print("\nCopies, microseconds:\n");
    for (const std::size_t mebibytes : {20, 32, 64}) {
      const std::size_t bytes = mebibytes << 20;
      fmt::print("{:4} MiB {:7.2f}, cudaMemcpy {:7.2f}\n", mebibytes, time(copy(bytes), abort_, 20),
                 memcpy_time(bytes));
    }
  }

  void print_small(std::size_t buffers) const {
    fmt::print("\nfloat32 over {} buffers, microseconds a launch:\n", buffers);
    const std::array<std::pair<std::size_t, std::size_t>, 6> shapes{
        {{1, 1024}, {100, 1024}, {500, 1024}, {1, 256 << 10}, {1, 4 << 20}, {1, 16 << 20}}};
    for (const auto& [steps, bytes] : shapes) {
      const StepList list = in_place(StepKind::fold, DataType::float32, buffers, bytes, steps);
      fmt::print("{:4} x {:8} B {:7.2f}, without the abort signal {:7.2f}\n", steps, bytes,
                 time(list, abort_, 100), time(list, nullptr, 100));
    }
  }

 private:
  [[nodiscard]] StepList in_place(StepKind kind, DataType type, std::size_t buffers,
                                  std::size_t bytes, std::size_t steps = 1,
                                  std::size_t skew = 0) const {
    StepList list;
    for (std::size_t step = 0; step < steps; ++step) {
      list.begin(kind, bytes, type, Op::sum);
      for (std::size_t i = 0; i < buffers; ++i) {
        list.add_source(buffers_[i] + step * bytes + i * skew);
        list.add_destination(buffers_[i] + step * bytes + i * skew);
      }
    }
    return list;
  }

  [[nodiscard]] StepList copy(std::size_t bytes) const {
    StepList list;
    list.add_copy(buffers_[1], buffers_[0], bytes);
    return list;
  }

  [[nodiscard]] double memcpy_time(std::size_t bytes) const {
    return microseconds(
        [&] { return cudaMemcpyAsync(buffers_[1], buffers_[0], bytes, cudaMemcpyDefault); }, 20);
  }

  static double time(const StepList& list, const AbortSignal* abort, int calls = 10) {
    return microseconds([&] { return unisono::reduce::launch_steps(list, abort, {}); }, calls);
  }

  void print_row(std::string_view name, const StepList& list) const {
    const StepList::Step& step = list.steps()[0];
    const auto moved =
        static_cast<double>((step.source_count + step.destination_count) * step.bytes);
    const auto percent = [&](double taken) { return 100 * moved / taken / copy_rate_; };
    const double usual = time(list, abort_);
    fmt::print("{:18} {} sources{:9.0f}{:9.1f}{:9.1f}\n", name, step.source_count,
               moved / usual / 1e3, percent(usual), percent(time(list, nullptr)));
  }

  std::array<std::byte*, 4> buffers_{};
  AbortSignal* abort_ = nullptr;
  double copy_rate_ = 0;  // Bytes a microsecond.
};

}  // namespace

int main() try {
  const Bench bench;
  bench.print_large();
  bench.print_copies();
  for (const std::size_t buffers : {2, 4}) bench.print_small(buffers);
} catch (const std::exception& error) {
  fmt::print(stderr, "gpu_step_rate: {}\n", error.what());
  return 1;
}
