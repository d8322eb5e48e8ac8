#include "unisono/group.hpp"

#include "core/request.hpp"

namespace unisono {

void Group::Adder::submit(const Call& call) {
  if (!group_->request_) group_->request_ = std::make_shared<core::Request>();
  group_->request_->add(communicator_->state(), call);
}

void Group::run() {
  if (const auto request = std::move(request_)) request->run();
}

Work Group::start() {
  auto request = std::move(request_);
  if (request) request->start();
  return Work(std::move(request));
}

}  // namespace unisono
