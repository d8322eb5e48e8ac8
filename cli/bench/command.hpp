#pragma once

#include "bench/options.hpp"

namespace unisono::cli {

void add_bench_command(CLI::App& app);

}  // namespace unisono::cli
