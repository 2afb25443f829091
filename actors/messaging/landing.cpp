#include "actors/messaging/landing.hpp"

#include "actors/messaging/harvest.hpp"

#include <fmt/core.h>

#include <new>
#include <utility>

namespace antiphon {

Landing::Landing(const ReceiveOperation& receive, int peer, const EnvelopeHeader& header,
                 Bytes& body, std::size_t limit)
    : status_{receive.team->rank_of(peer), header.tag, header.first_part.count} {
  const int source = status_.source;
  const auto refuse = [&](ErrorCode code, std::string_view problem) {
    const std::string sent = header.part_count == 1 ? to_string(header.first_part)
                                                    : fmt::format("{} parts", header.part_count);
    return failure(code,
                   fmt::format("rank {} sent {} with tag {}, but rank {} {}", source, sent,
                               header.tag.value, receive.team->rank(), problem),
                   {source});
  };

  if (const auto& buffer = receive.buffer) {
    if (header.part_count != 1 || header.first_part.type != buffer->type() ||
        header.first_part.count > buffer->count()) {
      throw refuse(
          ErrorCode::mismatch,
          fmt::format("received it into {}{}", to_string(Shape{buffer->count(), buffer->type()}),
                      header.part_count != 1 ? "; use recv_message" : ""));
    }
    buffer_ = Buffer(buffer->data(), header.first_part.count, buffer->type(), buffer->device())
                  .with_stride(buffer->stride(), buffer->width());
    return;
  }

  std::size_t room = limit;
  const auto checked = [&](const Shape& shape) {
    expect(shape.type.size() > 0, "a message has elements without a size");
    std::size_t bytes = 0;
    if (__builtin_mul_overflow(shape.count, shape.type.size(), &bytes) || bytes > room) {
      throw refuse(ErrorCode::resource_exhausted,
                   fmt::format("allocates at most {} bytes for a message "
                               "(ANTIPHON_MAX_MESSAGE_BYTES or `max_message_bytes`)",
                               limit));
    }
    room -= bytes;
    return Buffer(nullptr, shape.count, shape.type);
  };
  const Buffer first = checked(header.first_part);
  std::vector<Buffer> several(header.part_count > 1 ? 1 : 0, first);
  while (!several.empty() && several.size() < header.part_count) {
    several.push_back(checked(take<Shape>(body)));
  }
  try {
    message_.emplace(source, header.tag,
                     several.empty() ? std::span(&first, 1) : std::span<const Buffer>(several));
  } catch (const std::bad_alloc&) {
    throw refuse(ErrorCode::resource_exhausted, "has no memory for it");
  }
}

void Landing::deliver(ReceiveOperation& receive) {
  if (!message_) {
    store_value(receive, status_);
  } else if (receive.purpose == Purpose::harvest) {
    receive.harvest->add(std::move(*message_), receive.arrival);
  } else if (receive.purpose == Purpose::next) {
    store_value(receive, std::move(message_));
  } else {
    store_value(receive, std::move(*message_));
  }
}

}  // namespace antiphon
