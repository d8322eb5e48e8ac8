#include "run/labeller.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>

#include <array>
#include <cerrno>

#include "bootstrap/system_error.hpp"

namespace unisono::cli {
namespace {

using bootstrap::FileDescriptor;

/// A line is cut once it is this long, so that output with no newline cannot fill the memory.
constexpr std::size_t longest_line = std::size_t{1} << 20;

bool write_all(int destination, std::string_view text) {
  while (!text.empty()) {
    if (const auto written = ::write(destination, text.data(), text.size()); written >= 0) {
      text.remove_prefix(written);
    } else if (errno == EAGAIN) {
      pollfd room{destination, POLLOUT, 0};
      ::poll(&room, 1, -1);
    } else if (errno != EINTR) {
      return false;
    }
  }
  return true;
}

}  // namespace

Pipe::Pipe() {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) bootstrap::throw_system_error("open a pipe");
  reader = FileDescriptor(ends[0]);
  writer = FileDescriptor(ends[1]);
}

FileDescriptor Labeller::open(int rank, int destination) {
  Pipe pipe;
  sources_.push_back({std::move(pipe.reader), destination, fmt::format("[{}] ", rank)});
  return std::move(pipe.writer);
}

void Labeller::start() {
  if (!sources_.empty()) thread_ = std::thread([this] { copy_all(); });
}

void Labeller::finish() {
  running_.writer = {};
  if (thread_.joinable()) thread_.join();
}

void Labeller::copy_all() {
  std::vector<pollfd> events;
  while (true) {
    events.clear();
    for (const auto& source : sources_) events.push_back({source.pipe.get(), POLLIN, 0});
    events.push_back({running_.reader.get(), POLLIN, 0});
    // The end of every pipe is not awaited: a process outside the job may hold one.
    if (::poll(events.data(), events.size(), -1) == 1 && events.back().revents != 0) break;
    for (std::size_t index = 0; index < sources_.size(); ++index) {
      if (events[index].revents != 0) copy_some(sources_[index]);
    }
  }
  for (auto& source : sources_) close(source);
}

void Labeller::copy_some(Source& source) {
  std::array<char, 65536> buffer;
  const auto count = ::read(source.pipe.get(), buffer.data(), buffer.size());
  if (count <= 0) return close(source);

  std::string lines;
  auto& line = source.unfinished_line;
  for (const char byte : std::string_view(buffer.data(), count)) {
    if (byte == '\n' || line.size() == longest_line) {
      lines.append(source.label).append(line).push_back('\n');
      line.clear();
    }
    if (byte != '\n') line.push_back(byte);
  }
  // With its pipe closed, the rank meets a broken output as it would without labels.
  if (!write_all(source.destination, lines)) source.pipe = {};
}

void Labeller::close(Source& source) {
  if (!source.unfinished_line.empty()) {
    write_all(source.destination, source.label + std::exchange(source.unfinished_line, {}) + '\n');
  }
  source.pipe = {};
}

}  // namespace unisono::cli
