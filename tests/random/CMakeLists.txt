unisono_add_test(random_test SOURCES fill_test.cpp philox_test.cpp statistics_test.cpp
                 LIBRARIES hwy::hwy Random123::Random123)

unisono_add_test(random_gpu_test SOURCES gpu_test.cpp LIBRARIES unisono_test_support LABELS gpu)
if(UNISONO_CUDA)
  target_sources(random_gpu_test PRIVATE own_kernel_test.cpp own_kernels.cu)
  target_link_libraries(random_gpu_test PRIVATE CUDA::cudart_static)
endif()
