#include "bench/contender.hpp"

#include <fmt/core.h>

#include <cstring>
#include <new>

#include "unisono/error.hpp"

namespace unisono::bench {

std::shared_ptr<void> Contender::allocate(Memory memory, std::size_t bytes) {
  if (memory != Memory::ordinary) {
    throw InvalidArgument(fmt::format("{} has no '{}' memory on the CPU", name(), name_of(memory)));
  }
  static constexpr std::align_val_t page{4096};
  return {operator new(bytes, page), [](void* data) { operator delete(data, page); }};
}

void Contender::copy(void* destination, const void* source, std::size_t bytes) {
  std::memcpy(destination, source, bytes);
}

}  // namespace unisono::bench
