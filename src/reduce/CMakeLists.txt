target_sources(unisono_internal PRIVATE host_fold.cpp host_loops.cpp step_table.cpp)
target_link_libraries(unisono_internal PRIVATE hwy::hwy)

if(UNISONO_CUDA)
  target_sources(unisono_internal PRIVATE gpu_steps.cu)
endif()
