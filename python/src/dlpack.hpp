#pragma once

#include <nanobind/ndarray.h>

#include <cstdint>

/// The parts of DLPack 1.3's ABI that nanobind does not declare.
namespace unisono::python::dlpack {

using Tensor = nanobind::dlpack::dltensor;

inline constexpr std::uint32_t major_version = 1;
inline constexpr std::uint64_t read_only_flag = 1;
inline constexpr std::uint64_t copied_flag = 2;

struct Version {
  std::uint32_t major;
  std::uint32_t minor;
};

/// In a capsule named "dltensor_versioned". One named "dltensor" starts with the Tensor.
struct VersionedTensor {
  Version version;
  void* manager;
  void (*deleter)(VersionedTensor*);
  std::uint64_t flags;
  Tensor tensor;
};

/// In a type's `__dlpack_c_exchange_api__`. The functions return 0, or set a Python error.
struct ExchangeApi {
  Version version;
  const ExchangeApi* older;
  void (*allocate)();
  void (*export_owned)();
  void (*import_owned)();
  int (*view)(void* object, Tensor* tensor);  ///< May be null.
  int (*current_stream)(std::int32_t device_type, std::int32_t device_id, void** stream);
};

}  // namespace unisono::python::dlpack
