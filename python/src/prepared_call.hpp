#pragma once

#include <array>
#include <forward_list>
#include <optional>
#include <vector>

#include "array.hpp"
#include "operator.hpp"
#include "unisono/call.hpp"

namespace unisono::python {

/// A call's arguments as Python gave them. What the call does not have is null.
struct RawCall {
  CallKind kind = CallKind::barrier;
  nb::handle array{};
  nb::handle out{};
  nb::handle parts{};
  nb::handle op{};
  nb::handle peer{};
  nb::handle tag{};
  nb::handle input_counts{};
  nb::handle input_offsets{};
  nb::handle output_counts{};
  nb::handle output_offsets{};
  nb::handle stream{};  ///< A list of them for `parts`.
};

constexpr bool is_collective(CallKind kind) {
  return kind != CallKind::send && kind != CallKind::recv;
}

/// A Call, and the owner of all that it points to. It needs the GIL to be made and destroyed.
class PreparedCall {
 public:
  PreparedCall(const RawCall& raw, int rank);
  PreparedCall(const PreparedCall&) = delete;
  PreparedCall& operator=(const PreparedCall&) = delete;

  [[nodiscard]] const Call& call() const { return call_; }
  [[nodiscard]] const Operator& op() const { return op_; }

 private:
  void read_arrays(const RawCall& raw, int rank);
  void read_parts(const RawCall& raw);
  void read_blocks(const RawCall& raw);

  Call call_;
  std::optional<Array> array_;
  std::optional<Array> out_;
  std::forward_list<Array> part_arrays_;
  std::vector<Buffer> parts_;
  std::array<std::vector<std::size_t>, 4> block_sizes_;
  Operator op_;
};

}  // namespace unisono::python
