#include "support/simulated/address_space.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "bootstrap/system_error.hpp"

namespace unisono::testing::simulated {
namespace {

using bootstrap::FileDescriptor;
using bootstrap::throw_system_error;

/// New memory starts with this much rubbish, so that nothing can count on zeros.
constexpr std::size_t rubbish_bytes = std::size_t{64} << 10U;

/// What an IpcHandle holds.
struct Ticket {
  pid_t process;
  int file;
  int card;
  std::uint64_t inode;
  std::size_t bytes;
};

std::uint64_t inode_of(const FileDescriptor& file) {
  struct stat status {};
  return fstat(file.get(), &status) == 0 ? status.st_ino : 0;
}

const std::byte* as_bytes(const void* address) { return static_cast<const std::byte*>(address); }

}  // namespace

void AddressSpace::Unmap::operator()(std::byte* address) const { munmap(address, bytes); }

AddressSpace::Mapping AddressSpace::map(std::size_t bytes, int protection, int file) {
  const int flags = file >= 0 ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  void* const address = mmap(nullptr, bytes, protection, flags, file, 0);
  if (address == MAP_FAILED) throw_system_error("map simulated GPU memory");
  madvise(address, bytes, MADV_DONTFORK);
  return {static_cast<std::byte*>(address), {bytes}};
}

std::byte* AddressSpace::add(Region region) {
  if (region.backing) region.contents = region.backing.get();
  std::byte* const base = region.forbidden ? region.forbidden.get() : region.contents;
  regions_.emplace(base, std::move(region));
  return base;
}

const std::pair<const std::byte* const, AddressSpace::Region>* AddressSpace::find(
    const void* address) const {
  const auto after = regions_.upper_bound(as_bytes(address));
  if (after == regions_.begin()) return nullptr;
  const auto& entry = *std::prev(after);
  return as_bytes(address) < entry.first + entry.second.bytes ? &entry : nullptr;
}

const std::byte* AddressSpace::pinned_alias(const void* host, std::size_t bytes) const {
  for (const auto& [base, region] : regions_) {
    if (region.origin == Origin::pinned && as_bytes(host) < region.contents + region.bytes &&
        region.contents < as_bytes(host) + bytes) {
      return base;
    }
  }
  return nullptr;
}

std::size_t AddressSpace::unused(int device) const {
  std::size_t left = options_.capacity;
  for (const auto& [base, region] : regions_) {
    if (region.origin == Origin::allocated && region.device == device) left -= region.bytes;
  }
  return left;
}

void* AddressSpace::allocate(int device, std::size_t bytes, MemoryKind kind) {
  if (bytes == 0) return nullptr;
  const std::lock_guard lock(mutex_);
  if (bytes > unused(device)) throw OutOfMemory("simulated GPU: out of memory");
  Region region{.origin = Origin::allocated, .device = device, .bytes = bytes};
  if (kind == MemoryKind::plain) {
    region.file = FileDescriptor(memfd_create("simulated-gpu", MFD_CLOEXEC));
    if (!region.file || ftruncate(region.file.get(), static_cast<off_t>(bytes)) != 0) {
      throw_system_error("create simulated GPU memory");
    }
    region.inode = inode_of(region.file);
  }
  region.backing = map(bytes, PROT_READ | PROT_WRITE, region.file.get());
  if (kind != MemoryKind::managed) region.forbidden = map(bytes, PROT_NONE);
  std::memset(region.backing.get(), 0xCD, std::min(bytes, rubbish_bytes));
  return add(std::move(region));
}

void AddressSpace::free(void* address) {
  const std::lock_guard lock(mutex_);
  const auto found = regions_.find(as_bytes(address));
  if (found == regions_.end() || found->second.origin != Origin::allocated) {
    log_.add("freed an address that is not the start of an allocation");
    return;
  }
  const Region& region = found->second;
  if (region.file && flock(region.file.get(), LOCK_EX | LOCK_NB) != 0) {
    log_.add(fmt::format("freed {} bytes that another process has mapped", region.bytes));
  }
  regions_.erase(found);
}

std::size_t AddressSpace::free_bytes(int device) {
  const std::lock_guard lock(mutex_);
  return unused(device);
}

void* AddressSpace::pin(void* host, std::size_t bytes) {
  const std::lock_guard lock(mutex_);
  if (host == nullptr || bytes == 0) refuse("there is nothing to pin");
  if (pinned_alias(host, bytes) != nullptr) refuse("the host memory is already pinned");
  return add({.origin = Origin::pinned,
              .bytes = bytes,
              .contents = static_cast<std::byte*>(host),
              .forbidden = map(bytes, PROT_NONE)});
}

void AddressSpace::unpin(void* host) {
  const std::lock_guard lock(mutex_);
  const auto found = regions_.find(pinned_alias(host, 1));
  if (found == regions_.end() || found->second.contents != host) {
    log_.add("unpinned an address that is not the start of pinned host memory");
    return;
  }
  regions_.erase(found);
}

std::optional<device::Export> AddressSpace::export_memory(const void* address) {
  const std::lock_guard lock(mutex_);
  const auto* const found = find(address);
  if (found == nullptr || !found->second.file) return std::nullopt;
  const Region& region = found->second;
  const Ticket ticket{getpid(), region.file.get(), options_.first_card + region.device,
                      region.inode, region.bytes};
  device::Export shared{region.forbidden.get(), region.bytes, {}};
  std::memcpy(shared.handle.data(), &ticket, sizeof ticket);
  return shared;
}

void* AddressSpace::import_memory(int device, const device::IpcHandle& handle) {
  Ticket ticket{};
  std::memcpy(&ticket, handle.data(), sizeof ticket);
  if (!options_.can_import) refuse("importing memory is switched off");
  if (ticket.process == getpid()) refuse("a process cannot import its own memory");
  if (ticket.card != options_.first_card + device) refuse("the memory is on another card");

  const auto path = fmt::format("/proc/{}/fd/{}", ticket.process, ticket.file);
  const FileDescriptor file(open(path.c_str(), O_RDWR | O_CLOEXEC));
  // The mapping keeps the lock, which tells the exporter's `free` of this import.
  if (!file || inode_of(file) != ticket.inode || flock(file.get(), LOCK_SH | LOCK_NB) != 0) {
    refuse("the exported memory is gone");
  }
  const std::lock_guard lock(mutex_);
  for (auto& [base, region] : regions_) {
    if (region.origin == Origin::imported && region.inode == ticket.inode) {
      ++region.opens;
      return region.forbidden.get();
    }
  }
  return add({.origin = Origin::imported,
              .device = device,
              .bytes = ticket.bytes,
              .forbidden = map(ticket.bytes, PROT_NONE),
              .backing = map(ticket.bytes, PROT_READ | PROT_WRITE, file.get()),
              .inode = ticket.inode});
}

void AddressSpace::close_import(void* base) {
  const std::lock_guard lock(mutex_);
  const auto found = regions_.find(as_bytes(base));
  if (found == regions_.end() || found->second.origin != Origin::imported) {
    log_.add("closed an address that is not the start of an import");
  } else if (--found->second.opens == 0) {
    regions_.erase(found);
  }
}

std::optional<int> AddressSpace::device_of(const void* address) {
  const std::lock_guard lock(mutex_);
  const auto* const found = find(address);
  if (found == nullptr || found->second.origin == Origin::pinned) return std::nullopt;
  return found->second.device;
}

bool AddressSpace::host_cannot_access(const void* address) {
  const std::lock_guard lock(mutex_);
  const auto* const found = find(address);
  return found != nullptr && found->second.forbidden;
}

bool AddressSpace::is_pageable(const void* address) {
  const std::lock_guard lock(mutex_);
  return find(address) == nullptr && pinned_alias(address, 1) == nullptr;
}

bool AddressSpace::is_pinned_alias(const void* address) {
  const std::lock_guard lock(mutex_);
  const auto* const found = find(address);
  return found != nullptr && found->second.origin == Origin::pinned;
}

std::byte* AddressSpace::resolve(const void* address, std::size_t bytes) {
  const std::lock_guard lock(mutex_);
  if (const auto* const found = find(address)) {
    const auto offset = static_cast<std::size_t>(as_bytes(address) - found->first);
    if (bytes <= found->second.bytes - offset) return found->second.contents + offset;
  }
  throw DeviceError(fmt::format("illegal GPU access to {} bytes at {}", bytes, address));
}

std::byte* AddressSpace::resolve_or_host(const void* address, std::size_t bytes) {
  if (device_of(address) || is_pinned_alias(address)) return resolve(address, bytes);
  return const_cast<std::byte*>(as_bytes(address));
}

}  // namespace unisono::testing::simulated
