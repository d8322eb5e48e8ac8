#pragma once

#include <memory>

#include "unisono/communicator.hpp"
#include "unisono/export.hpp"

namespace unisono {

/// Calls that are issued together, on one communicator or several. None waits for another, so one
/// thread can send and receive in a ring, or drive several ranks. The collectives of a communicator
/// share one exchange, and one kernel on the GPU; every rank must group them alike. No call's
/// output may overlap another call's buffers.
class UNISONO_API Group {
 public:
  /// A communicator's calls in a form that adds them to the group.
  class UNISONO_API Adder : public Calls<Adder> {
   public:
    Adder(Group& group, Communicator& communicator)
        : group_(&group), communicator_(&communicator) {}
    /// Bad arguments are reported when the group is issued.
    void submit(const Call& call);

   private:
    Group* group_;
    Communicator* communicator_;
  };

  Group() = default;
  Group(Group&&) noexcept = default;
  Group& operator=(Group&&) noexcept = default;

  Adder on(Communicator& communicator) { return {*this, communicator}; }

  /// Issues the calls and returns as synchronous calls do. The group is then empty.
  void run();
  /// Issues the calls and returns at once. The group is then empty.
  Work start();

 private:
  std::shared_ptr<core::Request> request_;
};

}  // namespace unisono
