#include "support/test_gpu.hpp"

namespace unisono::testing {

bool real_gpu_present() { return false; }

std::unique_ptr<TestGpu> real_gpu() { return nullptr; }

}  // namespace unisono::testing
