#include "device/loaded_driver.hpp"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>

#include <atomic>
#include <cstdint>
#include <cstring>
#include <ctime>
#include <mutex>

namespace unisono::device {
namespace {

std::atomic<PFN_cuPointerGetAttributes_v7000> pointer_query{nullptr};
std::atomic<std::int64_t> last_look{-1};

// A child forked during a look would inherit the loader's lock, so forks take this one first.
std::mutex looking;
[[maybe_unused]] const int fork_handlers =
    pthread_atfork([] { looking.lock(); }, [] { looking.unlock(); }, [] { looking.unlock(); });

/// Changes about every 4 ms.
std::int64_t tick() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return now.tv_sec * 256 + now.tv_nsec / 4'000'000;
}

/// Walks the process's libraries only if one has been added since the last call.
bool driver_was_added() {
  enum Finding { go_on, nothing_new, driver };
  static std::uint64_t added = 0;
  std::uint64_t added_before = added;
  const auto visit = [](dl_phdr_info* library, std::size_t /*size*/, void* before) -> int {
    added = library->dlpi_adds;
    if (added == *static_cast<std::uint64_t*>(before)) return nothing_new;
    return std::strstr(library->dlpi_name, "libcuda.so") != nullptr ? driver : go_on;
  };
  return dl_iterate_phdr(visit, &added_before) == driver;
}

}  // namespace

PFN_cuPointerGetAttributes_v7000 loaded_pointer_query() noexcept {
  if (const auto query = pointer_query.load(std::memory_order_acquire)) return query;

  // Asking the loader takes a lock that all threads share. Once a tick is enough, as it takes far
  // longer than that to get from loading the driver to the first byte of GPU memory.
  const std::int64_t now = tick();
  if (last_look.load(std::memory_order_acquire) != now) {
    const std::lock_guard lock(looking);
    if (driver_was_added()) {
      // The handle is kept, so that the driver stays loaded.
      if (void* const library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD)) {
        pointer_query = reinterpret_cast<PFN_cuPointerGetAttributes_v7000>(
            dlsym(library, "cuPointerGetAttributes"));
      }
    }
    last_look.store(now, std::memory_order_release);
  }
  return pointer_query.load(std::memory_order_acquire);
}

}  // namespace unisono::device
