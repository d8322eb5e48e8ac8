#include "bench/unisono_contender.hpp"

#include <numeric>

#include "bench/gpu.hpp"
#include "bench/unisono_calls.hpp"
#include "unisono/device_memory.hpp"
#include "unisono/error.hpp"
#include "unisono/group.hpp"
#include "unisono/registration.hpp"
#include "unisono/version.hpp"

namespace unisono::bench {
namespace {

/// A pointer to the data that keeps its owner alive.
template <class Owner>
std::shared_ptr<void> share(Owner memory) {
  const auto owner = std::make_shared<Owner>(std::move(memory));
  return {owner, owner->data()};
}

void run_in_groups(Communicator& communicator, Group& group, std::span<const Call> calls,
                   std::size_t group_size) {
  for (std::size_t first = 0; first < calls.size(); first += group_size) {
    for (const Call& call : calls.subspan(first, group_size)) group.on(communicator).submit(call);
    group.run();
  }
}

}  // namespace

UnisonoContender::UnisonoContender(Communicator& communicator, Device device)
    : communicator_(&communicator), device_(device), guard_(device) {
  if (device.is_cpu()) return;
  stream_ = Stream(device);
  // Loading a kernel may wait for the whole GPU, so do it while no stream waits for a peer.
  gpu::queue_empty_kernel(stream_);
  stream_.synchronize();
}

std::string UnisonoContender::name() const { return "unisono " + std::string(version()); }

void UnisonoContender::maximum(std::span<std::int64_t> values) {
  communicator_->all_reduce(values, Op::max);
}

Steps UnisonoContender::prepare(const Case& settled, const Shape& shape,
                                std::span<const Slot> slots) {
  const bool own_kernel = settled.between == Between::kernel;
  if (device_.is_cpu() && (own_kernel || settled.mode == Mode::graph)) {
    throw InvalidArgument("--between kernel and --mode graph need --device cuda");
  }
  Step step = step_of(settled, shape, slots);
  if (settled.mode == Mode::graph) {
    communicator_->barrier();  // No thread still frees the memory of the case before.
    step = gpu::capture(stream_, step);
  }
  return [this, step, own_kernel](std::size_t count) {
    for (std::size_t i = 0; i < count; ++i) {
      if (own_kernel) gpu::queue_empty_kernel(stream_);
      step();
    }
  };
}

UnisonoContender::Step UnisonoContender::step_of(const Case& settled, const Shape& shape,
                                                 std::span<const Slot> slots) {
  const std::size_t calls = settled.calls;
  switch (settled.operation.kind) {
    case Kind::copy:
      return [this, slots, bytes = shape.output_count * size_of(settled.type)] {
        if (bytes == 0) return;
        for (const Slot& slot : slots) copy(slot.output, slot.input, bytes);
      };
    case Kind::split:
      return [this, calls] {
        for (std::size_t i = 0; i < calls; ++i) communicator_->split(0).value().barrier();
      };
    case Kind::subgroup: {
      std::vector<int> everyone(size());
      std::iota(everyone.begin(), everyone.end(), 0);
      return [this, calls, everyone] {
        for (std::size_t i = 0; i < calls; ++i) communicator_->subgroup(everyone).barrier();
      };
    }
    default:
      return calls_of(settled, shape, slots);
  }
}

UnisonoContender::Step UnisonoContender::calls_of(const Case& settled, const Shape& shape,
                                                  std::span<const Slot> slots) {
  const auto step = std::make_shared<StepCalls>(settled, shape, slots, *this, stream_);
  if (settled.mode == Mode::async) {
    return [this, step, works = std::vector<Work>()]() mutable {
      for (const Call& call : step->calls()) works.push_back(communicator_->async().submit(call));
      for (const Work& work : works) work.wait();
      works.clear();
    };
  }
  const bool blocking = settled.mode == Mode::blocking;
  // In a ring, a large send that is not grouped with its rank's receive would wait for ever.
  if (settled.mode == Mode::group || settled.operation.kind == Kind::ring) {
    const std::size_t group_size = settled.mode == Mode::group ? step->calls().size() : 2;
    return [this, step, group_size, blocking, group = std::make_shared<Group>()] {
      run_in_groups(*communicator_, *group, step->calls(), group_size);
      if (blocking) finish();
    };
  }
  if (blocking) {
    return [this, step] {
      for (const Call& call : step->calls()) communicator_->blocking().submit(call);
    };
  }
  return [this, step] {
    for (const Call& call : step->calls()) communicator_->submit(call);
  };
}

std::shared_ptr<void> UnisonoContender::allocate(Memory memory, std::size_t bytes) {
  if (memory == Memory::allocate) return share(communicator_->allocate<std::byte>(bytes, device_));
  if (device_.is_cpu()) return Contender::allocate(memory, bytes);

  auto owned = share(DeviceMemory(device_, bytes));
  if (memory == Memory::ordinary) return owned;
  if (!register_gpu_memory(owned.get(), bytes))
    throw DeviceError("CUDA cannot share GPU memory here");
  return {owned.get(), [owned](void* data) { deregister_gpu_memory(data); }};
}

void UnisonoContender::copy(void* destination, const void* source, std::size_t bytes) {
  if (device_.is_cpu()) return Contender::copy(destination, source, bytes);
  gpu::queue_copy(destination, source, bytes, stream_);
}

void UnisonoContender::finish() {
  if (!device_.is_cpu()) stream_.synchronize();
}

}  // namespace unisono::bench
