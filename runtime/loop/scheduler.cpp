#include "runtime/loop/scheduler.hpp"

#include "runtime/loop/caf_actor.hpp"

namespace antiphon {

Scheduler::Scheduler(bool use_mailboxes)
    : use_mailboxes_(use_mailboxes),
      ring_capacity_(use_mailboxes ? 0 : ring_slots),
      ring_(std::make_unique_for_overwrite<Slot[]>(ring_slots)) {}

Scheduler::~Scheduler() = default;

bool Scheduler::deliver_from_mailbox(std::size_t& count) {
  if (mailbox_order_.empty()) {
    ring_capacity_ = use_mailboxes_ ? 0 : ring_slots;
    return false;
  }
  CafActorBase* const actor = mailbox_order_.front();
  mailbox_order_.pop_front();
  if (actor != nullptr) {
    ++count;
    actor->handle_next_message();
  }
  return true;
}

}  // namespace antiphon
