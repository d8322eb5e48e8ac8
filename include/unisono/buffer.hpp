#pragma once

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <span>
#include <type_traits>

#include "unisono/data_type.hpp"
#include "unisono/device.hpp"

namespace unisono {

namespace detail {

template <class Range>
using ElementOf = std::remove_pointer_t<decltype(std::data(std::declval<Range&>()))>;

}  // namespace detail

/// A view of elements in host or GPU memory. Spans, vectors and arrays convert to a host view;
/// `on_gpu` makes a GPU view.
template <class Void>
struct BasicBuffer {
  Void* data = nullptr;
  std::size_t count = 0;
  StreamView stream;  ///< Orders the call; for GPU memory only.
  std::uint32_t element_size = 1;
  DataType type = DataType::opaque;
  bool gpu = false;  ///< The device itself is read from the pointer.

  constexpr BasicBuffer() = default;

  constexpr BasicBuffer(Void* first, std::size_t elements, DataType element_type)
      : data(first),
        count(elements),
        element_size(static_cast<std::uint32_t>(size_of(element_type))),
        type(element_type) {}

  template <class Range, class T = detail::ElementOf<Range>>
  requires std::is_convertible_v<T*, Void*> && std::is_trivially_copyable_v<T>
  constexpr BasicBuffer(Range&& range)  // NOLINT(bugprone-forwarding-reference-overload)
      : data(std::data(range)),
        count(std::size(range)),
        element_size(sizeof(T)),
        type(data_type_of<T>) {}

  /// A writable view converts to a read-only one.
  template <class Other>
  requires(std::is_const_v<Void> &&
           !std::is_const_v<Other>) constexpr BasicBuffer(const BasicBuffer<Other>& other)
      : data(other.data),
        count(other.count),
        stream(other.stream),
        element_size(other.element_size),
        type(other.type),
        gpu(other.gpu) {}

  [[nodiscard]] constexpr std::size_t size_bytes() const { return count * element_size; }
};

using Buffer = BasicBuffer<void>;
using ConstBuffer = BasicBuffer<const void>;

/// Marks a buffer as GPU memory whose use is ordered on `stream`.
template <class Void>
constexpr BasicBuffer<Void> on_gpu(BasicBuffer<Void> buffer, StreamView stream = {}) {
  buffer.gpu = true;
  buffer.stream = stream;
  return buffer;
}

template <class Range, class T = detail::ElementOf<Range>>
constexpr auto on_gpu(Range&& range, StreamView stream = {}) {
  return on_gpu(std::conditional_t<std::is_const_v<T>, ConstBuffer, Buffer>(range), stream);
}

/// Where each rank's block lies in a buffer of an uneven collective, in elements.
struct Blocks {
  std::span<const std::size_t> counts;   ///< One for each rank.
  std::span<const std::size_t> offsets;  ///< One for each rank, or none: the blocks are packed.

  constexpr Blocks() = default;

  template <class Counts>
  requires std::is_convertible_v<const Counts&, std::span<const std::size_t>>
  constexpr Blocks(const Counts& block_counts, std::span<const std::size_t> block_offsets = {})
      : counts(block_counts), offsets(block_offsets) {}
};

}  // namespace unisono
