// The half of Mailbox that writes frames.

#include "core/mailbox.hpp"
#include "engines/shm/own_memory.hpp"

namespace unisono::core {

void Mailbox::stir(int rank) {
  ++peers_[rank].activity;
  ++steps_;
  team_.notify(rank);
}

bool Mailbox::has_credit(Peer& peer, std::size_t bytes) {
  const auto fits = [&] {
    return peer.sent_eagerly + cost_of(bytes) - peer.known_claimed <= max_unclaimed_bytes;
  };
  if (!fits()) peer.known_claimed = peer.to.claimed();
  return fits();
}

bool Mailbox::try_send(Transfer& send) {
  const Task& task = send.task;
  const int rank = send.peer;
  Peer& peer = peers_[rank];
  const std::size_t bytes = send.bytes();
  const bool is_eager = (bytes == 0 || (task.device.is_cpu() && bytes <= peer.to.max_payload())) &&
                        has_credit(peer, bytes);
  const std::size_t payload_bytes = is_eager ? bytes : sizeof(Announcement);
  std::byte* payload = peer.to.reserve(payload_bytes);
  if (payload == nullptr) return false;

  if (is_eager) {
    shm::copy_own(task, payload, task.input, bytes);
    peer.sent_eagerly += cost_of(bytes);
  } else {
    const Announcement announcement =
        task.device.is_cpu() ? Announcement{memory_.expose(task.input, bytes)}
                             : Announcement{{}, cuda::name_of_gpu(task.device), task.capture};
    std::memcpy(payload, &announcement, sizeof announcement);
    last_id_ = std::max(last_id_ + 1, 1U);
    send.id = last_id_;
    open_[key(send)] = &send;
  }
  peer.to.write(
      {is_eager ? message : announce, task.signature.type, false, send.id, send.tag, bytes},
      payload_bytes);
  stir(rank);
  if (is_eager) finish(send);
  return true;
}

bool Mailbox::push(Transfer& transfer) {
  if (transfer.gpu) {
    const auto piece = engines_.gpu().transfers.offer(transfer.task, *transfer.gpu);
    if (piece) reply(transfer, offer, payload_of(*piece), false);
    return piece.has_value();
  }

  shm::Channel& channel = peers_[transfer.peer].to;
  while (transfer.streamed < transfer.bytes()) {
    // The receiver idles until the first piece is there, so the first few are shorter.
    const std::size_t piece =
        channel.max_payload() / (transfer.streamed < 2 * channel.max_payload() ? 2 : 1);
    const std::size_t bytes = std::min(transfer.bytes() - transfer.streamed, piece);
    std::byte* payload = channel.reserve(bytes);
    if (payload == nullptr) return false;
    shm::copy_own(transfer.task, payload, transfer.task.input + transfer.streamed, bytes);
    channel.write({.kind = data, .id = transfer.id}, bytes);
    transfer.streamed += bytes;
    stir(transfer.peer);
  }
  finish(transfer);
  return true;
}

void Mailbox::reply(Transfer& transfer, Kind kind, Payload payload, bool is_last) {
  const int rank = transfer.peer;
  peers_[rank].replies.push_back({{.kind = kind, .to_sender = !transfer.sends(), .id = transfer.id},
                                  {payload.begin(), payload.end()},
                                  is_last ? &transfer : nullptr});
  write_backlog(rank);
}

void Mailbox::write_backlog(int rank) {
  Peer& peer = peers_[rank];
  while (!peer.replies.empty()) {
    const Frame& frame = peer.replies.front();
    std::byte* payload = peer.to.reserve(frame.payload.size());
    if (payload == nullptr) return;
    std::ranges::copy(frame.payload, payload);
    peer.to.write(frame.envelope, frame.payload.size());
    stir(rank);
    if (frame.ends != nullptr) finish(*frame.ends);
    peer.replies.pop_front();
  }
  while (!peer.unsent.empty() && try_send(*peer.unsent.front())) peer.unsent.pop_front();
}

}  // namespace unisono::core
