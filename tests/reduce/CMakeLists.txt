add_library(reduce_samples STATIC samples.cpp)
target_link_libraries(reduce_samples PUBLIC unisono_test_support GTest::gtest)
target_compile_options(reduce_samples PRIVATE -O1)

unisono_add_test(host_fold_test SOURCES host_fold_test.cpp LIBRARIES reduce_samples hwy::hwy)

if(UNISONO_CUDA)
  unisono_add_test(gpu_steps_test SOURCES gpu_steps_test.cpp
                   LIBRARIES reduce_samples CUDA::cudart_static LABELS gpu)
endif()
