include(mpi_twins.cmake)

add_executable(fold_order fold_order.cpp)
target_link_libraries(fold_order PRIVATE unisono_internal)
