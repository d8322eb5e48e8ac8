#pragma once

#include <functional>

#include "bench/plan.hpp"

namespace CLI {
class App;
}

namespace unisono::bench {

/// Adds the options that all benchmark programs share. Call the result after parsing: it reads
/// them, or throws InvalidArgument.
std::function<Plan()> add_plan_options(CLI::App& command);

/// The `main` of a program that has these options and no others. Reports errors and returns the
/// exit status.
int run_program(int argc, char** argv, Contender& contender);

}  // namespace unisono::bench
