#include "transport/endpoint.hpp"

namespace antiphon {

bool Endpoint::flush_queue() {
  const std::size_t queued = queue_.size();
  for (; !queue_.empty() && link_.has_room(queue_.front().body.size()); queue_.pop_front()) {
    const Frame frame = queue_.front();
    count_sent(frame);
    link_.send_batched(frame);
  }
  if (queue_.size() == queued) {
    return false;
  }
  link_.flush_batch();
  return true;
}

std::optional<std::uint64_t> Endpoint::send_chunk(const Frame& chunk, bool may_read_later) {
  if (!is_sending_) {
    return std::nullopt;
  }
  count_sent(chunk);
  if (!may_read_later) {
    link_.send(chunk);
    return std::nullopt;
  }
  return link_.send_in_place(chunk) ? std::optional(sent_.frames) : std::nullopt;
}

void Endpoint::wait_for_room(WaiterId waiter, std::size_t body_bytes) {
  if (!room_waiter_ids_.contains(waiter)) {
    room_waiters_.emplace_back(waiter, body_bytes);
    room_waiter_ids_.insert(waiter);
  }
}

std::optional<Endpoint::WaiterId> Endpoint::take_waiter() {
  const auto [waiter, body_bytes] = room_waiters_.front();
  if (!has_room_for_chunk(body_bytes)) {
    return std::nullopt;
  }
  room_waiters_.pop_front();
  room_waiter_ids_.erase(waiter);
  return waiter;
}

const Frame* Endpoint::read_body(const void* reader, MutableBytes place) {
  const Frame* const frame = peek();
  if (frame == nullptr || frame->unread_bytes == 0) {
    return frame;
  }
  reader_ = reader;
  link_.read_body(place.size() == frame->unread_bytes ? place : MutableBytes());
  return link_.peek();
}

void Endpoint::release_destination(const void* reader) noexcept {
  if (is_reading_for(reader)) {
    reader_ = nullptr;
    link_.release_destination();
  }
}

void Endpoint::disconnect(const std::optional<Frame>& last_frame) {
  is_disconnected_ = true;
  release_any_destination();
  queue_.clear();
  if (last_frame) {
    send(*last_frame);
  }
  stop_sending();
}

}  // namespace antiphon
