#include "support/simulated/streams.hpp"

#include <bit>

namespace unisono::testing::simulated {
namespace {

using device::EventHandle;
using device::EventScope;

// The values of cudaStreamLegacy and cudaStreamPerThread.
constexpr std::uintptr_t legacy_handle = 1;
constexpr std::uintptr_t per_thread_handle = 2;

bool is_legacy(StreamView stream) {
  return std::bit_cast<std::uintptr_t>(stream.handle()) <= legacy_handle;
}

}  // namespace

/// Handles are never reused, so that the use of a destroyed one always shows.
template <class Handle>
Handle Streams::new_handle() {
  return std::bit_cast<Handle>(++last_id_ * 16);
}

StreamView Streams::per_thread() { return std::bit_cast<CUstream_st*>(per_thread_handle); }

Streams::Stream& Streams::any_stream_of(StreamName name) {
  if (is_legacy(name.view) || name.view == per_thread()) {
    const auto thread = is_legacy(name.view) ? std::thread::id() : std::this_thread::get_id();
    return default_streams_.try_emplace({name.current_device, thread}, Stream{name.current_device})
        .first->second;
  }
  const auto found = streams_.find(name.view.handle());
  if (found == streams_.end()) refuse("no such stream");
  return found->second;
}

Streams::Stream& Streams::stream_of(StreamName name) {
  Stream& stream = any_stream_of(name);
  if (stream.end.capture && stream.end.capture->spoilt) refuse("the capture was spoilt earlier");
  return stream;
}

Streams::Event& Streams::event_of(EventHandle event) {
  const auto found = events_.find(event);
  if (found == events_.end()) refuse("no such event");
  return found->second;
}

void Streams::append(Stream& stream, Node node) {
  auto& nodes = stream.end.capture->nodes;
  node.after = std::exchange(stream.end.frontier, {nodes.size()});
  nodes.push_back(std::move(node));
}

void Streams::spoil(Capture& capture, const char* cause) {
  capture.spoilt = true;
  refuse(cause);
}

StreamView Streams::create_stream(int device) {
  const std::lock_guard lock(mutex_);
  return streams_.emplace(new_handle<CUstream_st*>(), Stream{device}).first->first;
}

void Streams::destroy_stream(StreamView stream) {
  const std::lock_guard lock(mutex_);
  if (streams_.erase(stream.handle()) == 0) log_.add("destroyed a stream that does not exist");
}

void Streams::submit(StreamName name, Action action) {
  const std::lock_guard lock(mutex_);
  Stream& stream = stream_of(name);
  if (stream.device != name.current_device) refuse("the stream is not of the current device");
  if (stream.end.capture) {
    append(stream, {.action = std::move(action)});
  } else {
    stream.end.task = scheduler_.submit(stream.device, {stream.end.task}, std::move(action));
  }
}

TaskId Streams::end_of(StreamName name) {
  const std::lock_guard lock(mutex_);
  const Position& end = stream_of(name).end;
  if (end.capture) spoil(*end.capture, "waited for, or queried, a stream that is being captured");
  return end.task;
}

EventHandle Streams::create_event(int device) {
  const std::lock_guard lock(mutex_);
  return events_.emplace(new_handle<EventHandle>(), Event{device}).first->first;
}

void Streams::destroy_event(EventHandle event) {
  const std::lock_guard lock(mutex_);
  if (events_.erase(event) == 0) log_.add("destroyed an event that does not exist");
}

void Streams::record(EventHandle event, StreamName name, EventScope scope) {
  const std::lock_guard lock(mutex_);
  Stream& stream = stream_of(name);
  Event& state = event_of(event);
  if (state.device != stream.device) refuse("the event and the stream are of different devices");
  if (!stream.end.capture) {
    stream.end.task = scheduler_.submit(stream.device, {stream.end.task});
  } else if (scope == EventScope::external) {
    append(stream, {.records = event});
    return;
  }
  state.mark = stream.end;
}

void Streams::join(Stream& stream, const Position& mark) {
  if (mark.capture->origin == nullptr) refuse("waited for an event of a capture that has ended");
  if (stream.end.capture && stream.end.capture != mark.capture) {
    mark.capture->spoilt = true;
    spoil(*stream.end.capture, "a wait would merge two captures");
  }
  stream.end.capture = mark.capture;
  stream.end.frontier.insert(mark.frontier.begin(), mark.frontier.end());
}

void Streams::wait(StreamName name, EventHandle event, EventScope scope) {
  const std::lock_guard lock(mutex_);
  Stream& stream = stream_of(name);
  const Position& mark = event_of(event).mark;
  if (stream.end.capture && scope == EventScope::external) {
    append(stream, {.awaits = event});
  } else if (mark.capture) {
    if (is_legacy(name.view)) spoil(*mark.capture, "the legacy stream cannot join a capture");
    join(stream, mark);
  } else if (!stream.end.capture) {
    stream.end.task = scheduler_.submit(stream.device, {stream.end.task, mark.task});
  } else if (mark.task != 0) {
    spoil(*stream.end.capture, "a captured stream waited for an event from outside its capture");
  }
}

TaskId Streams::end_of(EventHandle event) {
  const std::lock_guard lock(mutex_);
  const Position& mark = event_of(event).mark;
  if (mark.capture) spoil(*mark.capture, "waited for, or queried, an event recorded in a capture");
  return mark.task;
}

std::uint64_t Streams::capture_id(StreamName name) {
  const std::lock_guard lock(mutex_);
  const auto& capture = stream_of(name).end.capture;
  return capture ? capture->id : 0;
}

void Streams::begin_capture(StreamName name) {
  const std::lock_guard lock(mutex_);
  Stream& stream = stream_of(name);
  if (is_legacy(name.view)) refuse("the legacy stream cannot be captured");
  if (stream.end.capture) refuse("the stream is already being captured");
  stream.end.capture = std::make_shared<Capture>(Capture{++last_id_, &stream});
  captures_.insert(stream.end.capture);
}

TestGpu::Graph Streams::end_capture(StreamName name) {
  const std::lock_guard lock(mutex_);
  Stream& origin = any_stream_of(name);
  const auto capture = origin.end.capture;
  if (!capture || capture->origin != &origin) refuse("no capture began on this stream");

  Frontier joined = origin.end.frontier;
  for (std::size_t index = capture->nodes.size(); index-- > 0;) {
    const Frontier& after = capture->nodes[index].after;
    if (joined.contains(index)) joined.insert(after.begin(), after.end());
  }

  const auto release = [&](auto& streams) {
    for (auto& entry : streams) {
      Position& end = entry.second.end;
      if (end.capture == capture) end = {end.task};
    }
  };
  release(streams_);
  release(default_streams_);
  capture->origin = nullptr;
  captures_.erase(capture);

  if (capture->spoilt) refuse("the capture was spoilt earlier");
  if (joined.size() != capture->nodes.size()) refuse("a stream has not joined the capture back");
  return graphs_.emplace(new_handle<TestGpu::Graph>(), Graph{std::move(capture->nodes)})
      .first->first;
}

void Streams::launch(TestGpu::Graph graph, StreamName name) {
  const std::lock_guard lock(mutex_);
  Stream& stream = stream_of(name);
  const auto found = graphs_.find(graph);
  if (found == graphs_.end()) refuse("no such graph");
  if (stream.end.capture) spoil(*stream.end.capture, "launched a graph into a capture");
  auto& [nodes, last_launch] = found->second;

  const TaskId start = scheduler_.submit(stream.device, {stream.end.task, last_launch});
  std::vector<TaskId> tasks;
  for (const Node& node : nodes) {
    std::vector<TaskId> dependencies{start};
    for (const std::size_t index : node.after) dependencies.push_back(tasks[index]);
    if (node.awaits != nullptr) dependencies.push_back(event_of(node.awaits).mark.task);
    tasks.push_back(scheduler_.submit(stream.device, std::move(dependencies), node.action));
    if (node.records != nullptr) event_of(node.records).mark = {tasks.back()};
  }
  tasks.push_back(start);
  stream.end.task = last_launch = scheduler_.submit(stream.device, std::move(tasks));
}

void Streams::destroy_graph(TestGpu::Graph graph) {
  const std::lock_guard lock(mutex_);
  if (graphs_.erase(graph) == 0) refuse("no such graph");
}

void Streams::forbid_under_capture(const char* call) {
  const std::lock_guard lock(mutex_);
  for (const auto& capture : captures_) capture->spoilt = true;
  if (!captures_.empty()) refuse(std::string(call) + " is not allowed during a capture");
}

}  // namespace unisono::testing::simulated
