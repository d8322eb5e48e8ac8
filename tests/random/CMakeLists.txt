find_path(RANDOM123_INCLUDE_DIR Random123/philox.h REQUIRED)

unisono_add_test(random_test SOURCES fill_test.cpp philox_test.cpp statistics_test.cpp
                 LIBRARIES hwy::hwy)
target_include_directories(random_test SYSTEM PRIVATE ${RANDOM123_INCLUDE_DIR})

unisono_add_test(random_gpu_test SOURCES gpu_test.cpp LIBRARIES unisono_test_support LABELS gpu)
if(UNISONO_CUDA)
  target_sources(random_gpu_test PRIVATE own_kernel_test.cpp own_kernels.cu)
  target_link_libraries(random_gpu_test PRIVATE CUDA::cudart_static)
endif()
