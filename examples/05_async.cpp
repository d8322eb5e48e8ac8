// Each layer's gradient is reduced while the next is computed.

#include <future>
#include <unisono/unisono.hpp>
#include <vector>

#include "expect.hpp"

int main() {
  auto comm = unisono::Communicator::from_env();

  std::vector<std::vector<float>> layers(8);
  std::vector<unisono::Work> works;
  for (std::vector<float>& gradient : layers) {
    gradient.assign(100'000, 1);
    works.push_back(comm.async().all_reduce(gradient));
  }

  // A callback may run on a thread of the library.
  std::promise<bool> succeeded;
  works.back().on_done([&](const std::exception_ptr& error) { succeeded.set_value(!error); });

  for (std::size_t layer = 0; layer < layers.size(); ++layer) {
    works[layer].wait();
    expect(layers[layer].back() == comm.size(), "the layer is reduced");
  }
  expect(succeeded.get_future().get(), "the callback saw no error");
}
