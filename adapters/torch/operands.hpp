#pragma once

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/Tensor.h>
#include <c10/core/Stream.h>
#include <c10/util/SmallVector.h>

#include <optional>
#include <vector>

namespace unisono::pytorch {

/// The tensors of a call: what must outlive it, and what is left to do after it.
struct Operands {
  struct Copy {
    at::Tensor to;
    at::Tensor from;
  };

  c10::SmallVector<at::Tensor, 4> held;
  /// From staging tensors to the outputs that the library could not write directly.
  std::vector<Copy> copies;
  /// The stream that was current at the call, if any tensor is on a GPU.
  std::optional<c10::Stream> stream;

  [[nodiscard]] c10::Device device() const { return stream ? stream->device() : c10::kCPU; }

  /// On the current stream.
  void copy_back() const {
    if (copies.empty()) return;
    // As unseen as the library's own writes, whichever thread does it: no autograd, no Python mode.
    const at::AutoDispatchBelowADInplaceOrView no_autograd;
    const c10::impl::ExcludeDispatchKeyGuard no_python(c10::python_ks);
    for (const auto& [to, from] : copies) to.copy_(from);
  }
};

}  // namespace unisono::pytorch
