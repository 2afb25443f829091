#include "actors/routing/port.hpp"

#include <utility>

namespace antiphon {
namespace {

/// More frames than any link carries.
constexpr std::uint64_t never = std::uint64_t{1} << 63U;

}  // namespace

void Port::send_frame(const Frame& frame) {
  if (said_goodbye_) {
    return;
  }
  if (direct_ && outbox_.empty() && link_->has_room(frame.body.size())) {
    write(frame);
  } else {
    outbox_.push_back(frame);
  }
}

std::optional<std::uint64_t> Port::send_chunk(const ChunkHeader& header, Bytes body,
                                              bool may_wait) {
  if (said_goodbye_) {
    return std::nullopt;
  }
  const Frame chunk{object_bytes(header), body};
  counters_->bytes_sent += header.loan.bytes;
  if (!may_wait) {
    write(chunk);
    return std::nullopt;
  }
  count_written(chunk);
  return link_->send_in_place(chunk) ? std::optional(frames_written_) : std::nullopt;
}

void Port::flush() {
  const std::size_t waiting = outbox_.size();
  for (; can_flush(); outbox_.pop_front()) {
    const Frame frame = outbox_.front();
    count_written(frame);
    link_->send_in_run(frame);
  }
  if (outbox_.size() != waiting) {
    link_->end_run();
  }
}

void Port::run_sent_callbacks() {
  while (has_due_callback()) {
    const SendWait wait = std::move(send_waits_.front());
    send_waits_.pop_front();
    wait.on_sent(has_sent(wait.frames));
  }
}

const Frame* Port::read_body(const void* reader, MutableBytes place) {
  const Frame* frame = heard_goodbye_ ? nullptr : link_->peek();
  if (frame == nullptr || frame->unread_bytes == 0) {
    return frame;
  }
  reader_ = reader;
  link_->read_body(place.size() == frame->unread_bytes ? place : MutableBytes());
  return link_->peek();
}

void Port::pop() {
  const Frame& frame = *link_->peek();
  ++counters_->frames_received;
  counters_->bytes_received += frame.header.size() + frame.body.size() + frame.unread_bytes +
                               (is_chunk(frame) ? header_of<ChunkHeader>(frame).loan.bytes : 0);
  link_->pop();
  ++frames_taken_;
  reader_ = nullptr;
}

void Port::forget_place(const void* reader) noexcept {
  if (is_landing_for(reader)) {
    reader_ = nullptr;
    link_->forget_place();
  }
}

void Port::say_closing() {
  if (!said_closing_) {
    note(FrameKind::closing, 0, static_cast<std::uint64_t>(shutdown_reason_));
    said_closing_ = true;
  }
}

void Port::say_goodbye() {
  note(FrameKind::goodbye, 0, static_cast<std::uint64_t>(shutdown_reason_));
  said_goodbye_ = true;
}

void Port::sever(const std::optional<Frame>& last_word) {
  for (SendWait& wait : send_waits_) {
    wait.frames = has_sent(wait.frames) ? 0 : never;
  }
  outbox_.clear();
  if (last_word) {
    send_frame(*last_word);
  }
  said_goodbye_ = heard_goodbye_ = severed_ = true;
  reader_ = nullptr;
  link_->forget_place();
}

bool Port::closed() const {
  return severed_ ||
         (said_goodbye_ && heard_goodbye_ && (flushed() || link_->failure() != nullptr));
}

}  // namespace antiphon
