#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <thread>
#include <utility>
#include <vector>

#include "device/runtime.hpp"
#include "support/simulated/scheduler.hpp"
#include "support/test_gpu.hpp"

namespace unisono::testing::simulated {

/// A stream as a thread names it: the handle of a default stream depends on the current device.
struct StreamName {
  StreamView view;
  int current_device;
};

/// CUDA's rules for streams, events and graphs, which become dependencies between tasks.
class Streams {
 public:
  Streams(Scheduler& scheduler, MisuseLog& log) : scheduler_(scheduler), log_(log) {}

  static StreamView per_thread();
  StreamView create_stream(int device);
  void destroy_stream(StreamView stream);
  /// The stream must be one of the current device.
  void submit(StreamName name, Action action);
  /// The task after which the stream is idle. Asking spoils a capture.
  TaskId end_of(StreamName name);

  device::EventHandle create_event(int device);
  void destroy_event(device::EventHandle event);
  void record(device::EventHandle event, StreamName name, device::EventScope scope);
  void wait(StreamName name, device::EventHandle event, device::EventScope scope);
  /// The task after which the event is done. Asking spoils a capture that recorded it.
  TaskId end_of(device::EventHandle event);

  std::uint64_t capture_id(StreamName name);
  void begin_capture(StreamName name);
  TestGpu::Graph end_capture(StreamName name);
  void launch(TestGpu::Graph graph, StreamName name);
  void destroy_graph(TestGpu::Graph graph);
  /// Spoils every capture that is under way and throws, if there is one.
  void forbid_under_capture(const char* call);

 private:
  /// The nodes of a capture that the next one follows.
  using Frontier = std::set<std::size_t>;

  struct Node {
    Frontier after{};
    Action action{};
    device::EventHandle records = nullptr;
    device::EventHandle awaits = nullptr;
  };

  struct Stream;
  struct Capture {
    std::uint64_t id = 0;
    const Stream* origin = nullptr;  // Null once it has ended.
    bool spoilt = false;
    std::vector<Node> nodes{};
  };

  /// The point that a stream has reached, or that an event has kept of one.
  struct Position {
    TaskId task = 0;
    std::shared_ptr<Capture> capture{};
    Frontier frontier{};
  };
  struct Stream {
    int device = 0;
    Position end{};
  };
  struct Event {
    int device = 0;
    Position mark{};
  };
  struct Graph {
    std::vector<Node> nodes;
    TaskId last_launch = 0;
  };

  template <class Handle>
  Handle new_handle();
  Stream& stream_of(StreamName name);
  Stream& any_stream_of(StreamName name);
  Event& event_of(device::EventHandle event);
  static void append(Stream& stream, Node node);
  [[noreturn]] static void spoil(Capture& capture, const char* cause);
  static void join(Stream& stream, const Position& mark);

  Scheduler& scheduler_;
  MisuseLog& log_;
  std::mutex mutex_;
  std::uintptr_t last_id_ = 0;
  std::map<CUstream_st*, Stream> streams_;
  std::map<std::pair<int, std::thread::id>, Stream> default_streams_;  // No thread: the legacy one.
  std::map<device::EventHandle, Event> events_;
  std::map<TestGpu::Graph, Graph> graphs_;
  std::set<std::shared_ptr<Capture>> captures_;
};

}  // namespace unisono::testing::simulated
