// Workers report to rank 0 in any order, and each gets an answer.

#include <array>
#include <unisono/unisono.hpp>

#include "expect.hpp"

struct Report {
  int worker;
  double loss;
};

int main() {
  auto comm = unisono::Communicator::from_env();
  constexpr int report_tag = 1;
  constexpr int answer_tag = 2;

  if (comm.rank() == 0) {
    for (int left = comm.size() - 1; left > 0; --left) {
      std::array<Report, 1> report{};
      const int sender = comm.recv(report, unisono::any_source, report_tag);
      expect(report[0].worker == sender, "recv returns the sender");
      comm.send(std::array{2 * report[0].loss}, sender, answer_tag);
    }
  } else {
    comm.send(std::array{Report{comm.rank(), 0.5 * comm.rank()}}, 0, report_tag);
    std::array<double, 1> answer{};
    comm.recv(answer, 0, answer_tag);
    expect(answer[0] == comm.rank(), "the answer is for this worker");
  }
}
