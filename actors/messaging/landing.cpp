#include "actors/messaging/landing.hpp"

#include <fmt/core.h>

#include <new>
#include <utility>

namespace antiphon {

Landing::Landing(const ReceiveOperation& receive, int peer, const EnvelopeHead& head, Bytes& body,
                 std::size_t limit)
    : status_{receive.team->rank_of(peer), head.tag, head.first_part.count} {
  const int source = status_.source;
  const auto refuse = [&](ErrorCode code, std::string_view problem) {
    const std::string sent = head.part_count == 1 ? to_string(head.first_part)
                                                  : fmt::format("{} parts", head.part_count);
    return failure(code,
                   fmt::format("rank {} sent {} with tag {}, but rank {} {}", source, sent,
                               head.tag.value, receive.team->rank(), problem),
                   {source});
  };

  if (const auto& buffer = receive.buffer) {
    if (head.part_count != 1 || head.first_part.type != buffer->type() ||
        head.first_part.count > buffer->count()) {
      throw refuse(
          ErrorCode::mismatch,
          fmt::format("received it into {}{}", to_string(Shape{buffer->count(), buffer->type()}),
                      head.part_count != 1 ? "; use recv_message" : ""));
    }
    buffer_ = Buffer(buffer->data(), head.first_part.count, buffer->type())
                  .with_stride(buffer->stride(), buffer->width());
    return;
  }

  std::vector<Buffer> shapes;
  std::size_t room = limit;
  for (std::size_t index = 0; index < head.part_count; ++index) {
    const Shape shape = index == 0 ? head.first_part : take<Shape>(body);
    expect(shape.type.size() > 0, "a message has elements without a size");
    if (shape.count > room / shape.type.size()) {
      throw refuse(ErrorCode::resource_exhausted,
                   fmt::format("allocates at most {} bytes for a message "
                               "(ANTIPHON_MAX_MESSAGE_BYTES or `max_message_bytes`)",
                               limit));
    }
    room -= shape.count * shape.type.size();
    shapes.emplace_back(nullptr, shape.count, shape.type);
  }
  try {
    message_.emplace(source, head.tag, std::move(shapes));
  } catch (const std::bad_alloc&) {
    throw refuse(ErrorCode::resource_exhausted, "has no memory for it");
  }
}

void Landing::deliver(ReceiveOperation& receive, Ledger& ledger) {
  if (message_) {
    store_value(receive, std::move(*message_));
  } else {
    store_value(receive, status_);
  }
  ledger.succeed(receive);
}

}  // namespace antiphon
