#include <fmt/core.h>
#include <unistd.h>

#include "bootstrap/digest.hpp"
#include "bootstrap/rendezvous.hpp"
#include "unisono/error.hpp"

using namespace unisono;
using namespace unisono::bootstrap;

int main() {
  try {
    const auto settings = Settings::from_env();
    const auto invitation = invitation_from_env();
    if (invitation.rank == 0) {
      host_ranks(invitation, settings, STDOUT_FILENO);
    } else {
      visit_host(invitation, settings, [](FileDescriptor) {});
    }
    fmt::print("joined {} as {}/{}\n", digest(invitation.job), invitation.rank, invitation.size);
  } catch (const Error& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}
