# The cases, the check and the measuring loop: all that `unisono bench` shares with its MPI twin.
add_library(unisono_bench_harness STATIC buffers.cpp case.cpp contender.cpp measure.cpp options.cpp
            plan.cpp report.cpp shape.cpp sizes.cpp values.cpp)
target_include_directories(unisono_bench_harness PUBLIC .. ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(unisono_bench_harness PUBLIC fmt::fmt
                      PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json)
# Nothing in these is timed, and their libraries are slow to optimise.
set_source_files_properties(options.cpp report.cpp PROPERTIES COMPILE_OPTIONS -O0)

# unisono as a contender, through its public API.
add_library(unisono_bench_contender STATIC ranks.cpp unisono_calls.cpp unisono_contender.cpp)
target_link_libraries(unisono_bench_contender PUBLIC unisono_bench_harness unisono::unisono)
if(UNISONO_CUDA)
  target_sources(unisono_bench_contender PRIVATE gpu.cu)
  target_link_libraries(unisono_bench_contender PRIVATE CUDA::cudart_static)
else()
  target_sources(unisono_bench_contender PRIVATE gpu_stub.cpp)
endif()

target_sources(unisono_cli PRIVATE command.cpp)
target_link_libraries(unisono_cli PRIVATE unisono_bench_contender)
set_source_files_properties(command.cpp TARGET_DIRECTORY unisono_cli PROPERTIES COMPILE_OPTIONS -O0)
