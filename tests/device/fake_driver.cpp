#include <cuda.h>

/// A CUDA driver to which every odd address is GPU memory.
extern "C" __attribute__((visibility("default"))) CUresult cuPointerGetAttributes(
    unsigned count, CUpointer_attribute* attributes, void** data, CUdeviceptr ptr) {
  for (unsigned i = 0; i < count; ++i) {
    if (attributes[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE && ptr % 2 == 1) {
      *static_cast<unsigned*>(data[i]) = CU_MEMORYTYPE_DEVICE;
    }
  }
  return CUDA_SUCCESS;
}
