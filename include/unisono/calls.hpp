#pragma once

#include <cstdint>
#include <span>

#include "unisono/call.hpp"

namespace unisono {

/// Every operation by name. `Target::submit` decides what a call does and returns: a Communicator
/// runs it, `async()` starts it, and a Group keeps it for later.
///
/// Every rank makes the same collectives in the same order. A buffer that a rank does not use,
/// such as the output of `reduce` away from the root, is ignored and may be `{}`.
template <class Target>
class Calls {
 public:
  auto barrier() { return issue({.kind = CallKind::barrier}); }

  /// Every rank gets the reduction of all inputs.
  auto all_reduce(Buffer data, Reduction op = {}) {
    return issue({.kind = CallKind::all_reduce, .in_place = true, .output = data, .reduction = op});
  }
  auto all_reduce(ConstBuffer input, Buffer output, Reduction op = {}) {
    return issue({.kind = CallKind::all_reduce, .input = input, .output = output, .reduction = op});
  }

  /// Reduces several buffers of each rank, in place, as if each were a rank of its own. All ranks
  /// bring equally many; each buffer has its own device and stream.
  auto all_reduce_parts(std::span<const Buffer> parts, Reduction op = {}) {
    return issue({.kind = CallKind::all_reduce, .in_place = true, .reduction = op, .parts = parts});
  }

  /// The root gets the reduction of all inputs.
  auto reduce(Buffer data, int root, Reduction op = {}) {
    return issue({.kind = CallKind::reduce,
                  .in_place = true,
                  .peer = root,
                  .output = data,
                  .reduction = op});
  }
  auto reduce(ConstBuffer input, Buffer output, int root, Reduction op = {}) {
    return issue({.kind = CallKind::reduce,
                  .peer = root,
                  .input = input,
                  .output = output,
                  .reduction = op});
  }

  /// Every rank gets the root's input.
  auto broadcast(Buffer data, int root) {
    return issue({.kind = CallKind::broadcast, .in_place = true, .peer = root, .output = data});
  }
  auto broadcast(ConstBuffer input, Buffer output, int root) {
    return issue({.kind = CallKind::broadcast, .peer = root, .input = input, .output = output});
  }

  /// Block r of every output gets rank r's input. In place, that input is block r of `data`.
  auto all_gather(Buffer data) {
    return issue({.kind = CallKind::all_gather, .in_place = true, .output = data});
  }
  auto all_gather(ConstBuffer input, Buffer output) {
    return issue({.kind = CallKind::all_gather, .input = input, .output = output});
  }
  auto all_gather(ConstBuffer input, Buffer output, Blocks blocks) {
    return issue({.kind = CallKind::all_gather,
                  .uneven = true,
                  .input = input,
                  .output = output,
                  .output_blocks = blocks});
  }

  /// Rank r gets the reduction of block r of all inputs. In place, it lands in block r of `data`.
  auto reduce_scatter(Buffer data, Reduction op = {}) {
    return issue(
        {.kind = CallKind::reduce_scatter, .in_place = true, .output = data, .reduction = op});
  }
  auto reduce_scatter(ConstBuffer input, Buffer output, Reduction op = {}) {
    return issue(
        {.kind = CallKind::reduce_scatter, .input = input, .output = output, .reduction = op});
  }
  auto reduce_scatter(ConstBuffer input, Blocks blocks, Buffer output, Reduction op = {}) {
    return issue({.kind = CallKind::reduce_scatter,
                  .uneven = true,
                  .input = input,
                  .output = output,
                  .reduction = op,
                  .input_blocks = blocks});
  }

  /// Block r of the root's output gets rank r's input. Only the root needs `blocks`.
  auto gather(ConstBuffer input, Buffer output, int root) {
    return issue({.kind = CallKind::gather, .peer = root, .input = input, .output = output});
  }
  auto gather(ConstBuffer input, Buffer output, Blocks blocks, int root) {
    return issue({.kind = CallKind::gather,
                  .uneven = true,
                  .peer = root,
                  .input = input,
                  .output = output,
                  .output_blocks = blocks});
  }

  /// Rank r gets block r of the root's input. Only the root needs `blocks`.
  auto scatter(ConstBuffer input, Buffer output, int root) {
    return issue({.kind = CallKind::scatter, .peer = root, .input = input, .output = output});
  }
  auto scatter(ConstBuffer input, Blocks blocks, Buffer output, int root) {
    return issue({.kind = CallKind::scatter,
                  .uneven = true,
                  .peer = root,
                  .input = input,
                  .output = output,
                  .input_blocks = blocks});
  }

  /// Block s of rank r's output gets block r of rank s's input.
  auto all_to_all(Buffer data) {
    return issue({.kind = CallKind::all_to_all, .in_place = true, .output = data});
  }
  auto all_to_all(ConstBuffer input, Buffer output) {
    return issue({.kind = CallKind::all_to_all, .input = input, .output = output});
  }
  auto all_to_all(ConstBuffer input, Blocks input_blocks, Buffer output, Blocks output_blocks) {
    return issue({.kind = CallKind::all_to_all,
                  .uneven = true,
                  .input = input,
                  .output = output,
                  .input_blocks = input_blocks,
                  .output_blocks = output_blocks});
  }

  /// Rank r gets the reduction of the inputs of ranks 0 to r.
  auto inclusive_scan(Buffer data, Reduction op = {}) { return inclusive_scan(data, data, op); }
  auto inclusive_scan(ConstBuffer input, Buffer output, Reduction op = {}) {
    return issue(
        {.kind = CallKind::inclusive_scan, .input = input, .output = output, .reduction = op});
  }

  /// Rank r gets the reduction of the inputs of ranks 0 to r - 1; rank 0's output is left alone.
  auto exclusive_scan(Buffer data, Reduction op = {}) { return exclusive_scan(data, data, op); }
  auto exclusive_scan(ConstBuffer input, Buffer output, Reduction op = {}) {
    return issue(
        {.kind = CallKind::exclusive_scan, .input = input, .output = output, .reduction = op});
  }

  /// Tags are not negative. Messages with one source and tag arrive in the order sent.
  auto send(ConstBuffer data, int destination, std::int64_t tag = 0) {
    return issue({.kind = CallKind::send, .peer = destination, .tag = tag, .input = data});
  }

  /// The message must have the count and type of `data`. On a Communicator, returns the sender.
  auto recv(Buffer data, int source, std::int64_t tag = 0) {
    return static_cast<Target*>(this)->submit(
        {.kind = CallKind::recv, .peer = source, .tag = tag, .output = data});
  }

 private:
  auto issue(const Call& call) {
    auto& target = *static_cast<Target*>(this);
    if constexpr (std::is_same_v<decltype(target.submit(call)), int>) {
      target.submit(call);  // Only a receive has a sender to report.
    } else {
      return target.submit(call);
    }
  }
};

}  // namespace unisono
