#include "join.hpp"

#include <algorithm>
#include <chrono>
#include <numeric>
#include <random>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "unisono/error.hpp"

namespace unisono::pytorch {
namespace {

using std::chrono::milliseconds;

/// Asks until `ready` holds or the time is up. Torch's own waits are deaf to Ctrl-C.
template <class Ready>
bool poll(milliseconds patience, const Settings& settings, Ready ready) {
  const auto start = std::chrono::steady_clock::now();
  for (std::chrono::microseconds pause(100); !ready();
       pause = std::min<std::chrono::microseconds>(2 * pause, milliseconds(20))) {
    const auto waited = std::chrono::steady_clock::now() - start;
    if (std::chrono::duration_cast<milliseconds>(waited) >= patience) return false;
    settings.check_interrupt();
    std::this_thread::sleep_for(pause);
  }
  return true;
}

std::string random_name() {
  std::random_device device;
  return std::to_string(std::uniform_int_distribution<std::uint64_t>()(device));
}

/// A key prefix that no earlier group has used. Torch gives a group the same keys again after
/// destroy_process_group or a restart, so a rank believes only an answer to its own random word.
std::string agree_on_prefix(c10d::Store& store, int rank, int size, const Settings& settings) {
  const std::string proposal_key = "unisono/prefix";
  const auto absent = [&](int peer) {
    return TimeoutError(peer, c10::str("rank ", peer, " did not join the group within ",
                                       settings.timeout.count(), " ms"));
  };

  std::string prefix;
  if (rank == 0) {
    prefix = "unisono/" + random_name() + "/";
    store.set(proposal_key, prefix);
    std::vector<int> awaited(size - 1);
    std::iota(awaited.begin(), awaited.end(), 1);
    const auto answer = [&](int peer) {
      const std::string word_key = c10::str(prefix, "word/", peer);
      if (!store.check({word_key})) return false;
      store.set(prefix + store.get_to_str(word_key), std::string("heard"));
      return true;
    };
    if (!poll(settings.timeout, settings, [&] {
          std::erase_if(awaited, answer);
          return awaited.empty();
        })) {
      throw absent(awaited.front());
    }
    return prefix;
  }
  const std::string word = random_name();
  const bool heard = poll(settings.timeout, settings, [&] {
    if (!store.check({proposal_key})) return false;
    if (auto proposal = store.get_to_str(proposal_key); proposal != prefix) {
      prefix = std::move(proposal);
      store.set(c10::str(prefix, "word/", rank), word);
    }
    return store.check({prefix + word});
  });
  if (!heard) throw absent(0);
  return prefix;
}

class TorchStore final : public Store {
 public:
  TorchStore(c10d::Store& store, std::string prefix, const Settings& settings)
      : store_(store), prefix_(std::move(prefix)), settings_(settings) {}

  void set(const std::string& key, const std::string& value) override {
    store_.set(prefix_ + key, value);
  }

  std::optional<std::string> get(const std::string& key, milliseconds patience) override {
    if (!poll(patience, settings_, [&] { return store_.check({prefix_ + key}); })) return {};
    return store_.get_to_str(prefix_ + key);
  }

 private:
  c10d::Store& store_;
  std::string prefix_;
  const Settings& settings_;
};

}  // namespace

Communicator join(c10d::Store& store, int rank, int size, const Settings& settings) {
  TORCH_CHECK_VALUE(size <= max_ranks, "unisono: a group has at most ", max_ranks, " ranks, not ",
                    size);
  TorchStore keys(store, agree_on_prefix(store, rank, size, settings), settings);
  return Communicator::from_store(keys, rank, size, settings);
}

}  // namespace unisono::pytorch
