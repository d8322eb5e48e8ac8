#include "engines/cuda/link.hpp"

#include "engines/cuda/rounds.hpp"

namespace unisono::cuda {

Link::Link(bootstrap::Team& team, std::size_t area_offset)
    : team_(team),
      area_offset_(area_offset),
      chain_(team),
      mappings_(std::make_shared<Mappings>(
          team, team.area(area_offset + Flags::area_bytes(team.size())), chain_)) {}

Flags& Link::flags() {
  if (!flags_) {
    flags_.emplace(team_, team_.area_extent(area_offset_, Flags::area_bytes(team_.size())));
    watchdog_.emplace(team_, *flags_);
  }
  return *flags_;
}

Watchdog& Link::watchdog() {
  flags();
  return *watchdog_;
}

std::byte* Link::staging(Device device) {
  auto& memory = staging_[device.index()];
  if (!memory) memory = allocate_registered(device, staging_bytes);
  return static_cast<std::byte*>(memory.get());
}

void Link::launch(const Queue& queue, const reduce::StepList& steps) {
  if (steps.steps().empty()) return;
  device::runtime().launch(steps, flags_ ? flags_->abort_on_gpu() : nullptr, queue.stream);
}

Offer Link::offer(const Queue& queue, const reduce::StepList& staging,
                  std::optional<Ticket> ticket) {
  chain_.enter(queue);
  has_offered_in_graph_ |= queue.capture != 0;
  if (deferred_ && is_staging) await_deferred(queue);
  launch(queue, staging);
  if (!ticket) return {{}, chain_.leave(), {}};
  flags().offer(queue, *ticket);
  return {*ticket, nullptr, {}};
}

device::EventHandle Link::serve(const Queue& queue, std::span<const Offer> offers,
                                const reduce::StepList& steps) {
  chain_.enter(queue);
  tickets_.clear();
  for (const Offer& offer : offers) {
    if (offer.event == nullptr) {
      tickets_.push_back(offer.ticket);
    } else {
      device::runtime().wait(queue.stream, offer.event, device::EventScope::ordinary);
    }
  }
  if (!tickets_.empty()) flags().await_offers(queue, tickets_);
  // A rank of this process whose call has failed may free its buffers at once.
  team_.visit_peers([&] { launch(queue, steps); });
  if (!tickets_.empty()) flags().serve(queue, tickets_);
  return chain_.leave();
}

bool Link::defer(const Offer& offer) {
  if (has_offered_in_graph_) return false;
  deferred_ = offer.ticket;
  chain_.leave();
  return true;
}

void Link::await_deferred(const Queue& queue) {
  const Ticket ticket = *std::exchange(deferred_, std::nullopt);
  if (queue.capture == 0) return flags().await_service(queue, ticket, Flags::leader);
  // The watchdog sets the word if the leader never does.
  while (is_behind(flags().word(ticket.done), ticket.value)) {
    std::this_thread::sleep_for(std::chrono::microseconds(50));
  }
}

void Link::collect(const Queue& queue, const Offer& offer, int server, device::EventHandle served,
                   const reduce::StepList& collecting) {
  chain_.enter(queue);
  if (offer.event == nullptr) {
    if (deferred_ && deferred_->done == offer.ticket.done) deferred_.reset();
    flags().await_service(queue, offer.ticket, server);
  } else {
    device::runtime().wait(queue.stream, served, device::EventScope::ordinary);
  }
  launch(queue, collecting);
  chain_.leave();
}

}  // namespace unisono::cuda
