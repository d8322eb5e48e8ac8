#include "run/descendants.hpp"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <map>
#include <thread>
#include <utility>
#include <vector>

#include "bootstrap/process.hpp"
#include "bootstrap/system_error.hpp"

namespace unisono::cli {

pid_t start_child() {
  const pid_t child = ::fork();
  if (child < 0) bootstrap::throw_system_error("start a process");
  return child;
}

void adopt_orphans() { ::prctl(PR_SET_CHILD_SUBREAPER, 1L); }

void signal_on_death_of(pid_t parent, int signal) {
  ::prctl(PR_SET_PDEATHSIG, static_cast<long>(signal));
  if (::getppid() != parent) ::raise(signal);
}

int signal_descendants(int signal) {
  std::map<pid_t, std::vector<pid_t>> children;
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    const auto id = static_cast<pid_t>(std::strtol(entry.path().filename().c_str(), nullptr, 10));
    if (const auto process = bootstrap::Process::find(id)) children[process->parent].push_back(id);
  }
  int reached = 0;
  std::vector<pid_t> family{::getpid()};
  for (std::size_t index = 0; index < family.size(); ++index) {
    for (const pid_t child : std::exchange(children[family[index]], {})) {
      family.push_back(child);
      if (::kill(child, signal) == 0 && index == 0) ++reached;
    }
  }
  return reached;
}

void kill_descendants() {
  // Again and again, since one may have forked after /proc was read.
  while (signal_descendants(SIGKILL) > 0) {
    do {
      std::this_thread::sleep_for(std::chrono::microseconds(500));
    } while (::waitpid(-1, nullptr, WNOHANG) > 0);
  }
}

int exit_code_of(int status) {
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

}  // namespace unisono::cli
