#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "bootstrap/file_descriptor.hpp"
#include "device/runtime.hpp"
#include "support/simulated/misuse_log.hpp"
#include "support/test_gpu.hpp"

namespace unisono::testing::simulated {

/// The addresses that the simulated GPUs of one process can use. They are ranges that the host
/// cannot touch, each with a second mapping behind it, which simulated work gets from `resolve`.
class AddressSpace {
 public:
  AddressSpace(const SimulatedGpuOptions& options, MisuseLog& log) : options_(options), log_(log) {}

  void* allocate(int device, std::size_t bytes, MemoryKind kind);
  void free(void* address);
  std::size_t free_bytes(int device);

  void* pin(void* host, std::size_t bytes);
  void unpin(void* host);

  std::optional<device::Export> export_memory(const void* address);
  void* import_memory(int device, const device::IpcHandle& handle);
  void close_import(void* base);

  /// Nothing for host memory, pinned or not.
  std::optional<int> device_of(const void* address);
  bool host_cannot_access(const void* address);
  /// Whether CUDA would know nothing of the address.
  bool is_pageable(const void* address);
  /// Whether it is the device address of pinned memory.
  bool is_pinned_alias(const void* address);

  /// Where the bytes at a device address really are. Throws unless one region holds them all.
  std::byte* resolve(const void* address, std::size_t bytes);
  /// The same, but leaves a host address as it is.
  std::byte* resolve_or_host(const void* address, std::size_t bytes);

 private:
  struct Unmap {
    std::size_t bytes;
    void operator()(std::byte* address) const;
  };
  using Mapping = std::unique_ptr<std::byte, Unmap>;

  enum class Origin : std::uint8_t { allocated, imported, pinned };

  struct Region {
    Origin origin = Origin::allocated;
    int device = 0;
    std::size_t bytes = 0;
    std::byte* contents = nullptr;
    Mapping forbidden{};  // The device addresses; managed memory has its contents there.
    Mapping backing{};    // Owns the contents, unless they are pinned.
    bootstrap::FileDescriptor file{};  // Of memory that can be exported.
    std::uint64_t inode = 0;
    int opens = 1;
  };

  static Mapping map(std::size_t bytes, int protection, int file = -1);
  std::byte* add(Region region);
  const std::pair<const std::byte* const, Region>* find(const void* address) const;
  const std::byte* pinned_alias(const void* host, std::size_t bytes) const;
  std::size_t unused(int device) const;

  const SimulatedGpuOptions options_;
  MisuseLog& log_;
  std::mutex mutex_;
  std::map<const std::byte*, Region> regions_;  // By device address.
};

}  // namespace unisono::testing::simulated
