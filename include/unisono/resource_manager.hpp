#pragma once

#include <cstdint>
#include <memory>

#include "unisono/device.hpp"
#include "unisono/export.hpp"
#include "unisono/generator.hpp"
#include "unisono/temp_space.hpp"

namespace unisono {

struct ResourceOptions {
  static constexpr int max_copies = 1024;
  /// The bits above tell a manager's generators apart.
  static constexpr std::uint64_t max_stream = (std::uint64_t{1} << 48U) - 1;

  std::uint64_t seed = 0;
  /// A logical stream, such as the rank. Managers that differ in it give independent numbers.
  std::uint64_t stream = 0;

  /// How many of each a device has.
  int temp_space_copies = 4;
  int generator_copies = 4;
  int parallel_generator_copies = 4;
};

/// Hands out each device's temporary spaces and generators, round-robin. Each is made on first use,
/// on its own device whichever is current, and lives as long as the manager, which may be a static.
/// Any thread may call.
///
/// A device's generators are independent of each other. None depends on the device, so the nth
/// generator of every device gives the same numbers: have a manager for each rank.
class UNISONO_API ResourceManager {
 public:
  explicit ResourceManager(const ResourceOptions& options = {});
  ResourceManager(const ResourceManager&) = delete;
  ResourceManager& operator=(const ResourceManager&) = delete;
  ~ResourceManager();

  TempSpace& temp_space(Device device);
  Generator& generator(Device device);
  ParallelGenerator& parallel_generator(Device device);

  /// Starts the generators of all devices again from `seed`, those not yet made too, and the order
  /// in which they are handed out.
  void seed(std::uint64_t seed);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace unisono
