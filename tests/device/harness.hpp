#pragma once

#include <gmock/gmock.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <functional>
#include <thread>

#include "device/runtime.hpp"
#include "support/test_gpu.hpp"
#include "unisono/error.hpp"

namespace unisono::testing {

/// Runs a part of a test in a process of its own. Its failures, a crash or a hang fail the test.
class Child {
 public:
  explicit Child(const std::function<void()>& body) {
    std::fflush(nullptr);
    process_ = fork();
    if (process_ != 0) return;
    alarm(30);
    try {
      body();
    } catch (const std::exception& error) {
      ADD_FAILURE() << "uncaught: " << error.what();
    }
    std::fflush(nullptr);
    _exit(::testing::Test::HasFailure() ? 1 : 0);
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() {
    int status = -1;
    waitpid(process_, &status, 0);
    EXPECT_EQ(status, 0) << "the child's wait status: 256 is a failure above, 14 a hang";
  }

 private:
  pid_t process_;
};

/// Memory that forked children share.
struct Board {
  std::array<std::atomic<std::uint32_t>, 512> words{};
  reduce::AbortSignal abort{};
  device::IpcHandle handle{};

  static void* operator new(std::size_t bytes) {
    return mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  }
  static void operator delete(void* address) { munmap(address, sizeof(Board)); }

  /// The device address of the words.
  std::uint32_t* pin() {
    return static_cast<std::uint32_t*>(device::runtime().pin(this, sizeof(Board)));
  }
  void await(std::size_t word, std::uint32_t value) const {
    while (words[word] != value) std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
};

inline device::FlagOp write_flag(std::uint32_t* word, std::uint32_t value) {
  return {device::FlagOp::Kind::write, word, value};
}

inline device::FlagOp wait_flag(std::uint32_t* word, std::uint32_t value) {
  return {device::FlagOp::Kind::wait, word, value};
}

inline void queue(StreamView stream, std::initializer_list<device::FlagOp> operations) {
  device::runtime().queue(stream, operations);
}

/// Long enough for work that is wrongly free to run to do so.
constexpr std::chrono::milliseconds a_while{20};

/// One number in GPU memory.
inline std::int32_t* new_number(TestGpu& gpu, std::int32_t value) {
  auto* const number = static_cast<std::int32_t*>(gpu.allocate(sizeof value));
  gpu.upload(number, &value, sizeof value, {});
  return number;
}

inline std::int32_t read_number(TestGpu& gpu, const void* number, StreamView stream) {
  std::int32_t value = 0;
  gpu.download(&value, number, sizeof value, stream);
  return value;
}

/// The message of the error that `call` must throw.
template <class Expected>
std::string message_of(const std::function<void()>& call) {
  try {
    call();
  } catch (const Expected& error) {
    return error.what();
  }
  return "nothing was thrown";
}

}  // namespace unisono::testing
