// The launcher is two processes, so that if either is killed the other can end the job: the one
// that the user started, and its child, the keeper, which is the parent of the ranks.

#include "run/job.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <exception>

#include "run/descendants.hpp"
#include "run/keeper.hpp"
#include "run/signals.hpp"

namespace unisono::cli {
namespace {

[[noreturn]] void be_keeper(const Job& job, const Signals& signals, pid_t launcher) {
  int code = 1;
  try {
    signal_on_death_of(launcher, launcher_died);
    code = keep_ranks(job, signals);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "unisono run: %s\n", error.what());
  }
  ::_exit(code);
}

}  // namespace

int run_job(const Job& job) {
  const Signals signals;
  adopt_orphans();
  const pid_t launcher = ::getpid();
  const pid_t keeper = start_child();
  if (keeper == 0) be_keeper(job, signals, launcher);

  int status = 0;
  while (::waitpid(keeper, &status, WNOHANG) == 0) {
    const auto signal = signals.next();
    if (signal && signal->number != SIGCHLD && !signal->is_from_terminal) {
      ::kill(keeper, signal->number);
    }
  }
  if (WIFSIGNALED(status)) kill_descendants();
  return exit_code_of(status);
}

}  // namespace unisono::cli
