#include "unisono/resource_manager.hpp"

#include <fmt/core.h>

#include <deque>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "unisono/error.hpp"

namespace unisono {
namespace {

template <class Resource>
struct RoundRobin {
  std::deque<Resource> made;  // Its elements never move.
  std::size_t turn = 0;

  /// The arguments make the copy whose turn it is, if this is its first.
  template <class... Arguments>
  Resource& next(int copies, const Arguments&... arguments) {
    if (turn == made.size()) made.emplace_back(arguments...);
    Resource& resource = made[turn];
    turn = (turn + 1) % copies;
    return resource;
  }
};

struct DeviceResources {
  RoundRobin<TempSpace> temp_spaces;
  RoundRobin<Generator> generators;
  RoundRobin<ParallelGenerator> parallel_generators;
};

/// The first plain generator has the manager's stream as it is.
template <class Kind>
std::uint64_t stream_of(const ResourceOptions& options, std::size_t copy) {
  const std::size_t slot = 2 * copy + (std::is_same_v<Kind, ParallelGenerator> ? 1 : 0);
  return options.stream + slot * (ResourceOptions::max_stream + 1);
}

template <class Kind>
Kind& next_generator(RoundRobin<Kind>& generators, int copies, const ResourceOptions& options,
                     Device device) {
  return generators.next(copies, options.seed, stream_of<Kind>(options, generators.turn), device);
}

using Restarts = std::vector<std::pair<Generator*, GeneratorState>>;

template <class Kind>
void rewind(RoundRobin<Kind>& generators, const ResourceOptions& options, Restarts& restarts) {
  generators.turn = 0;
  for (std::size_t copy = 0; copy < generators.made.size(); ++copy) {
    restarts.emplace_back(&generators.made[copy],
                          GeneratorState{options.seed, stream_of<Kind>(options, copy), 0});
  }
}

void check_copies(const char* name, int copies) {
  if (copies < 1 || copies > ResourceOptions::max_copies) {
    throw InvalidArgument(
        fmt::format("{} is {}, but must be 1 to {}", name, copies, ResourceOptions::max_copies));
  }
}

}  // namespace

struct ResourceManager::State {
  ResourceOptions options;
  std::mutex seeding;  // Taken before `mutex`.
  std::mutex mutex;
  std::map<int, DeviceResources> devices;
};

ResourceManager::ResourceManager(const ResourceOptions& options)
    : state_(std::make_unique<State>()) {
  check_copies("temp_space_copies", options.temp_space_copies);
  check_copies("generator_copies", options.generator_copies);
  check_copies("parallel_generator_copies", options.parallel_generator_copies);
  if (options.stream > ResourceOptions::max_stream) {
    throw InvalidArgument(
        fmt::format("a resource manager's stream must be below 2^48, not {}", options.stream));
  }
  state_->options = options;
}

ResourceManager::~ResourceManager() = default;

TempSpace& ResourceManager::temp_space(Device device) {
  const std::lock_guard lock(state_->mutex);
  return state_->devices[device.index()].temp_spaces.next(state_->options.temp_space_copies,
                                                          device);
}

Generator& ResourceManager::generator(Device device) {
  const std::lock_guard lock(state_->mutex);
  return next_generator(state_->devices[device.index()].generators,
                        state_->options.generator_copies, state_->options, device);
}

ParallelGenerator& ResourceManager::parallel_generator(Device device) {
  const std::lock_guard lock(state_->mutex);
  return next_generator(state_->devices[device.index()].parallel_generators,
                        state_->options.parallel_generator_copies, state_->options, device);
}

void ResourceManager::seed(std::uint64_t seed) {
  const std::lock_guard seeding(state_->seeding);
  Restarts restarts;
  std::unique_lock lock(state_->mutex);
  state_->options.seed = seed;
  for (auto& [index, resources] : state_->devices) {
    rewind(resources.generators, state_->options, restarts);
    rewind(resources.parallel_generators, state_->options, restarts);
  }
  // A generator may wait for its GPU, or for a draw whose callback asks this manager for space.
  lock.unlock();
  for (const auto& [generator, start] : restarts) generator->set_state(start);
}

}  // namespace unisono
