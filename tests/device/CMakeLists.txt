unisono_add_test(device_test SOURCES owners_test.cpp simulated_gpu_test.cpp
                 LIBRARIES unisono_test_support)
unisono_add_test(device_runtime_test SOURCES runtime_test.cpp LIBRARIES unisono_test_support
                 LABELS gpu)

if(UNISONO_CUDA)
  # Its file name keeps it from being found by anything but the test that asks for it.
  add_library(fake_cuda_driver MODULE fake_driver.cpp)
  target_include_directories(fake_cuda_driver SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  target_link_options(fake_cuda_driver PRIVATE LINKER:-soname,libcuda.so.1)
  set_target_properties(fake_cuda_driver PROPERTIES OUTPUT_NAME cuda SUFFIX .so.fake
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  target_sources(device_test PRIVATE loaded_driver_test.cpp)
  add_dependencies(device_test fake_cuda_driver)
endif()
