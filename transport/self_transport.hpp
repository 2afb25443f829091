#pragma once

#include "transport/stored_frame.hpp"
#include "transport/transport.hpp"

#include <deque>

namespace antiphon {

/// A rank's link to itself. With it, sends to oneself follow the same rules as all other sends.
class SelfTransport final : public Transport, private Link {
 public:
  explicit SelfTransport(PeerId self) noexcept : self_(self) {}

  [[nodiscard]] std::string_view name() const noexcept override { return "self"; }
  [[nodiscard]] bool serves(PeerId peer) const noexcept override { return peer == self_; }
  [[nodiscard]] bool is_passive() const noexcept override { return true; }
  Link& link_to(PeerId /*peer*/) override { return *this; }

 private:
  static constexpr std::size_t max_frames = 4;

  bool has_room(std::size_t /*body_bytes*/) override { return frames_.size() < max_frames; }
  void send(const Frame& frame) override { frames_.emplace_back(frame); }
  const Frame* peek() override { return frames_.empty() ? nullptr : &frames_.front().frame(); }
  void pop() override { frames_.pop_front(); }

  PeerId self_;
  std::deque<StoredFrame> frames_;
};

}  // namespace antiphon
