target_sources(unisono_internal PRIVATE host_fold.cpp host_loops.cpp)
target_link_libraries(unisono_internal PRIVATE hwy::hwy)
