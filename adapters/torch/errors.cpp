#include "errors.hpp"

#include <c10/util/Exception.h>

#include <string>

namespace unisono::pytorch {
namespace {

template <class TorchError>
std::exception_ptr retold_as(const Error& error) {
  return std::make_exception_ptr(
      TorchError({__func__, __FILE__, __LINE__}, std::string(error_prefix) + error.what()));
}

}  // namespace

std::exception_ptr to_torch_error(const std::exception_ptr& error) {
  if (!error) return nullptr;
  try {
    std::rethrow_exception(error);
  } catch (const InvalidArgument& invalid) {
    return retold_as<c10::ValueError>(invalid);
  } catch (const OutOfMemory& exhausted) {
    return retold_as<c10::OutOfMemoryError>(exhausted);
  } catch (const Error& other) {
    return retold_as<c10::DistBackendError>(other);
  } catch (...) {
    return error;
  }
}

}  // namespace unisono::pytorch
