#include "core/operation.hpp"

#include "core/handover.hpp"

namespace unisono::core {

void Completions::detach(Operation& operation) {
  try {
    if (operation.handover != nullptr) operation.handover->end();
  } catch (...) {
    if (!operation.error) operation.error = std::current_exception();
  }
  requests.push_back(std::move(operation.request));
}

}  // namespace unisono::core
