#pragma once

#include "transport/shm/local_socket.hpp"
#include "transport/shm/shm_link.hpp"

#include <optional>
#include <utility>

namespace antiphon {

/// A shared-memory link to a joined peer. It has no room and no frames until that peer's memory has
/// arrived, and from then on it is a `ShmLink`.
class JoinedShmLink final : public Link {
 public:
  /// `file` is this rank's inbox for the peer, with one ring.
  explicit JoinedShmLink(const Descriptor& file) : inbox_(file, 1) {}

  /// Takes the peer's memory. The link wakes the peer through the connection that carried it.
  void connect(PeerMemory peer) {
    link_.emplace(inbox_.ring(0), Inbox(peer.inbox, 1), 0, peer.heap)
        .connect(std::move(peer.socket));
  }
  [[nodiscard]] bool is_connected() const noexcept { return link_.has_value(); }
  void fail(LinkFailure failure) noexcept { failure_ = std::move(failure); }
  void set_asleep(bool is_asleep) const noexcept { inbox_.asleep().store(is_asleep); }

  // NOLINTBEGIN(bugprone-unchecked-optional-access): these follow `has_room` or `peek`
  void send(const Frame& frame) override { link_->send(frame); }
  void send_batched(const Frame& frame) override { link_->send_batched(frame); }
  void flush_batch() noexcept override { link_->flush_batch(); }
  void pop() override { link_->pop(); }
  MutableBytes reusable_body() noexcept override { return link_->reusable_body(); }
  // NOLINTEND(bugprone-unchecked-optional-access)

  bool has_room(std::size_t body_bytes) override { return link_ && link_->has_room(body_bytes); }
  const Frame* peek() override { return link_ ? link_->peek() : nullptr; }
  [[nodiscard]] const LinkFailure* failure() const override {
    return failure_ ? &*failure_ : nullptr;
  }
  [[nodiscard]] bool is_shared_memory() const noexcept override { return true; }
  PeerHeap* peer_heap() override { return link_ ? link_->peer_heap() : nullptr; }

 private:
  Inbox inbox_;
  std::optional<ShmLink> link_;
  std::optional<LinkFailure> failure_;
};

}  // namespace antiphon
