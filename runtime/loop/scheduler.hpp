#pragma once

#include <array>
#include <cstddef>
#include <deque>
#include <memory>
#include <utility>

namespace antiphon {

class CafActorBase;

/// One actor's handler for one type of message. `CafActor` makes these.
template <class Message>
struct Handler {
  CafActorBase* actor = nullptr;
  /// Runs the handler on the `Message` at `message`, and then destroys that message.
  void (*call)(CafActorBase& actor, void* message) = nullptr;
  /// Puts a message in the actor's CAF mailbox.
  void (*enqueue)(CafActorBase& actor, Message&& message) = nullptr;
  /// For a message that the loop sends on request: whether the actor has asked for it.
  mutable bool is_requested = false;
};

/// Delivers the messages of one rank's actors, one at a time and in the order in which they were
/// sent. That order holds across actors too. Only the holder of the loop may use it.
///
/// A message normally waits in a fixed ring, since a trip through CAF's mailbox costs 0.2 µs. When
/// the ring is full, messages go through the mailboxes until all have been delivered.
class Scheduler {
 public:
  /// With `use_mailboxes`, every message goes through CAF's mailbox.
  explicit Scheduler(bool use_mailboxes);
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;
  ~Scheduler();

  /// Sends the message that `make` returns, which is constructed in its slot of the ring. `make`
  /// must not send.
  template <class Message, class Make>
  [[gnu::always_inline]] void send(const Handler<Message>& handler, Make make) {
    static_assert(sizeof(Message) <= max_message_bytes && alignof(Message) <= alignof(void*));
    if (sent_ - delivered_ < ring_capacity_) [[likely]] {
      Slot& slot = ring_[sent_ % ring_slots];
      new (slot.message.data()) Message(make());
      slot.actor = handler.actor;
      slot.call = handler.call;
      ++sent_;
      return;
    }
    send_to_mailbox(handler, make());
  }

  /// Delivers messages until none is left, and adds their number to `count`. If a handler throws,
  /// so does this, and the next call goes on with the next message.
  void run(std::size_t& count) {
    while (delivered_ != sent_ || ring_capacity_ == 0) {
      if (delivered_ != sent_) [[likely]] {
        ++count;
        deliver_from_ring();
      } else if (!deliver_from_mailbox(count)) {
        break;
      }
    }
    sent_ = delivered_ = 0;  // So that the same few slots stay in the cache.
  }

 private:
  static constexpr std::size_t ring_slots = 256;
  static constexpr std::size_t max_message_bytes = 112;

  struct alignas(64) Slot {
    CafActorBase* actor;
    void (*call)(CafActorBase&, void*);
    std::array<std::byte, max_message_bytes> message;
  };

  template <class Message>
  [[gnu::noinline, gnu::cold]] void send_to_mailbox(const Handler<Message>& handler,
                                                    Message&& message) {
    ring_capacity_ = 0;
    mailbox_order_.push_back(nullptr);
    handler.enqueue(*handler.actor, std::forward<Message>(message));
    mailbox_order_.back() = handler.actor;
  }

  void deliver_from_ring() {
    // The slot stays taken until its handler has returned or thrown.
    struct FreeSlot {
      ~FreeSlot() { ++delivered; }
      std::size_t& delivered;
    };
    Slot& slot = ring_[delivered_ % ring_slots];
    const FreeSlot free_slot{delivered_};
    slot.call(*slot.actor, slot.message.data());
  }
  /// Returns false if no message is left.
  bool deliver_from_mailbox(std::size_t& count);

  const bool use_mailboxes_;
  std::size_t ring_capacity_;  ///< 0 while messages must go through the mailboxes.
  std::size_t sent_ = 0;
  std::size_t delivered_ = 0;
  std::unique_ptr<Slot[]> ring_;
  /// The receiver of each message that is in a mailbox, oldest first. Null if `enqueue` threw.
  std::deque<CafActorBase*> mailbox_order_;
};

}  // namespace antiphon
