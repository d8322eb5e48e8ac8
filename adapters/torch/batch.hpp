#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/SmallVector.h>

#include <cstddef>
#include <cstdint>
#include <forward_list>
#include <optional>
#include <torch/csrc/distributed/c10d/Types.hpp>
#include <vector>

#include "operands.hpp"
#include "pending_copies.hpp"
#include "shared_pool.hpp"
#include "unisono/communicator.hpp"
#include "unisono/group.hpp"

namespace unisono::pytorch {

enum class Access : std::uint8_t { read, write, read_write };

/// The output of a call, which its input may overlap only so as to be in place.
struct Beside {
  Buffer output;
  /// How many elements after the output an input in place starts, if the call has such a form.
  std::optional<std::int64_t> in_place_at;
};

/// Calls on tensors that are issued together. A single one on contiguous tensors allocates nothing.
class Batch : public Calls<Batch> {
 public:
  Batch(Communicator& communicator, SharedPool& pool, PendingCopies& pending)
      : communicator_(communicator), pool_(pool), pending_(pending) {}

  /// The elements of `tensors`, one after the other in index order. That is their own memory if it
  /// is laid out so and fits `beside`; else a staging tensor.
  Buffer bind(at::TensorList tensors, Access access, const Beside& beside = {});
  Buffer input(at::TensorList tensors, const Beside& beside = {}) {
    return bind(tensors, Access::read, beside);
  }
  Buffer output(at::TensorList tensors) { return bind(tensors, Access::write); }

  Blocks blocks(std::vector<std::size_t> counts);
  /// The sizes of a list that must hold one tensor for each rank.
  Blocks blocks_of(at::TensorList tensors);
  Reduction reduction(const c10d::ReduceOp& op, const at::Tensor& data);

  void submit(const Call& call);

  [[nodiscard]] bool has_messages() const { return has_messages_; }
  [[nodiscard]] bool has_sends() const;
  Operands& operands() { return operands_; }

  /// Makes the calls synchronously, and copies their outputs back.
  void run();
  Work start();

 private:
  void admit(const at::Tensor& tensor, const at::Tensor& first);
  [[nodiscard]] bool clashes(const ConstBuffer& memory, Access access) const;
  at::Tensor stage(at::TensorList tensors, std::int64_t count, Access access);
  Group group();

  Communicator& communicator_;
  SharedPool& pool_;
  PendingCopies& pending_;
  c10::SmallVector<Call, 1> calls_;
  std::forward_list<std::vector<std::size_t>> counts_;
  Operands operands_;
  bool has_messages_ = false;
};

}  // namespace unisono::pytorch
