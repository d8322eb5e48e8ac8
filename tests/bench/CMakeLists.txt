unisono_add_test(bench_test SOURCES measure_test.cpp sizes_test.cpp
                 LIBRARIES unisono_bench_contender unisono_bench_harness unisono::unisono)

unisono_add_test(bench_command_test SOURCES command_test.cpp
                 LIBRARIES unisono_bench_harness unisono_test_support nlohmann_json::nlohmann_json
                 LABELS gpu)
target_compile_definitions(bench_command_test PRIVATE UNISONO_PROGRAM="$<TARGET_FILE:unisono_cli>")
add_dependencies(bench_command_test unisono_cli)
