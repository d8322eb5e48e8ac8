#include "core/check_buffer.hpp"

#include <bit>
#include <cmath>

#include "device/runtime.hpp"
#include "engines/cuda/registry.hpp"
#include "unisono/error.hpp"

namespace unisono::core {
namespace {

/// More than any address space, and small enough that sums and products with a rank count fit.
constexpr std::size_t max_buffer_bytes = std::size_t{1} << 54;

Device gpu_holding(CallKind kind, const void* data, const char* what) {
  // Quicker than asking the driver.
  if (const auto* region = cuda::find_region(static_cast<const std::byte*>(data), 1))
    return region->device;
  const auto index = device::runtime().device_of(data);
  if (!index) refuse(kind, "{} is not GPU memory, but was passed as such", what);
  return Device::cuda(*index);
}

void check_scale(const Reduction& reduction, Task& task) {
  const CallKind kind = task.signature.kind;
  const bool whole = detail::is_integer(task.signature.type);
  switch (reduction.scale_kind) {
    case Reduction::Scale::integer:
      task.scale =
          whole ? static_cast<reduce::ScaleBits>(reduction.integer_scale)
                : std::bit_cast<reduce::ScaleBits>(static_cast<double>(reduction.integer_scale));
      return;
    case Reduction::Scale::real: {
      const double scale = reduction.real_scale;
      if (whole && !(scale == std::trunc(scale) && std::abs(scale) < 0x1p63)) {
        refuse(kind, "the scale {} is not a whole number, as {} needs", scale,
               name_of(task.signature.type));
      }
      task.scale = whole ? static_cast<reduce::ScaleBits>(static_cast<std::int64_t>(scale))
                         : std::bit_cast<reduce::ScaleBits>(scale);
      return;
    }
    case Reduction::Scale::on_gpu:
      if (reduction.gpu_scale == nullptr) refuse(kind, "the scale's pointer is null");
      if (task.input_bytes == 0) return;
      if (task.device.is_cpu()) refuse(kind, "a scale on the GPU needs GPU buffers");
      if (gpu_holding(kind, reduction.gpu_scale, "the scale") != task.device) {
        refuse(kind, "the scale is not on the buffer's GPU, {}", name_of(task.device));
      }
      return;
    default:
      refuse(kind, "op scaled_sum has no scale; use Reduction::scaled_sum");
  }
}

void check_custom(const Reduction& reduction, const Task& task) {
  const Signature& signature = task.signature;
  if (reduction.function == nullptr) {
    refuse(signature.kind, "op custom has no function; use Reduction::custom");
  }
  if (!task.device.is_cpu()) refuse(signature.kind, "a custom op needs host buffers");
  if (reduction.element_size != 0 && reduction.element_size != signature.element_size) {
    refuse(signature.kind, "the custom op takes elements of {} bytes, but the buffer's have {}",
           reduction.element_size, signature.element_size);
  }
}

}  // namespace

void throw_refusal(CallKind kind, fmt::string_view format, fmt::format_args arguments) {
  throw InvalidArgument(fmt::format("{}: {}", name_of(kind), fmt::vformat(format, arguments)));
}

void check_buffer(CallKind kind, const char* name, const ConstBuffer& buffer) {
  if (buffer.type > DataType::opaque) {
    refuse(kind, "the {} has the unknown type {}", name, static_cast<int>(buffer.type));
  }
  if (buffer.type == DataType::opaque ? buffer.element_size == 0
                                      : buffer.element_size != size_of(buffer.type)) {
    refuse(kind, "the {} has elements of {} bytes, which does not fit type {}", name,
           buffer.element_size, name_of(buffer.type));
  }
  if (buffer.count == 0) return;
  std::size_t bytes = 0;
  if (__builtin_mul_overflow(buffer.count, buffer.element_size, &bytes) ||
      bytes > max_buffer_bytes) {
    refuse(kind, "the {}'s count, {}, is too large for any memory", name, buffer.count);
  }
  if (buffer.data == nullptr)
    refuse(kind, "the {} is null, but its count is {}", name, buffer.count);
  if (!buffer.gpu && !host_can_access(buffer.data)) {
    refuse(kind, "the {} is GPU memory; pass it with its stream, as on_gpu(buffer, stream)", name);
  }
}

void find_gpu(const ConstBuffer& first, const ConstBuffer* second, Task& task) {
  const CallKind kind = task.signature.kind;
  const ConstBuffer& main = second != nullptr && first.count == 0 && second->gpu ? *second : first;
  const bool has_two = second != nullptr && first.count != 0 && second->count != 0;
  if (has_two && first.gpu != second->gpu) {
    refuse(kind, "one of input and output is in host memory and the other on a GPU");
  }
  if (!main.gpu || (second != nullptr && !second->gpu && second->count != 0)) return;

  auto& runtime = device::runtime();
  if (main.count != 0) {
    task.device = gpu_holding(kind, main.data, "the buffer");
  } else if (const auto current = runtime.current_device()) {
    task.device = Device::cuda(*current);
  } else {
    return;  // An empty buffer on a thread that has no device: nothing here needs one.
  }
  if (has_two && second->data != first.data) {
    if (const Device other = gpu_holding(kind, second->data, "the output"); other != task.device) {
      refuse(kind, "the input is on {} and the output on {}", name_of(task.device), name_of(other));
    }
  }
  if (has_two && first.stream != second->stream) {
    refuse(kind, "the input and the output have different streams");
  }
  task.stream = main.stream;
}

void check_reduction(const Reduction& reduction, Task& task) {
  Signature& signature = task.signature;
  task.reduction = reduction;
  signature.op = reduction.op;
  if (reduction.op > Op::custom) {
    refuse(signature.kind, "unknown op {}", static_cast<int>(reduction.op));
  }
  if (reduction.op == Op::custom) return check_custom(reduction, task);
  task.fold = reduce::host_fold(signature.type, reduction.op);
  if (task.fold == nullptr) {
    refuse(signature.kind, "op {} is not defined for type {}", name_of(reduction.op),
           name_of(signature.type));
  }
  if (reduction.op == Op::scaled_sum) check_scale(reduction, task);
}

}  // namespace unisono::core
