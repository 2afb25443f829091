#include "actors/messaging/landing.hpp"

#include <fmt/core.h>

#include <new>
#include <utility>

namespace antiphon {

Landing::Landing(const ReceiveOperation& receive, int source, int own_rank,
                 const EnvelopeHead& head, Bytes& body)
    : status_{source, head.tag, head.first_part.count} {
  const auto refuse = [&](ErrorCode code, std::string_view problem) {
    const std::string sent = head.part_count == 1 ? to_string(head.first_part)
                                                  : fmt::format("{} parts", head.part_count);
    return failure(code,
                   fmt::format("rank {} sent {} with tag {}, but rank {} {}", source, sent,
                               head.tag.value, own_rank, problem),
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
    buffer_ = Buffer(buffer->data(), head.first_part.count, buffer->type());
    return;
  }

  std::vector<Buffer> shapes;
  for (std::size_t index = 0; index < head.part_count; ++index) {
    const Shape shape = index == 0 ? head.first_part : take<Shape>(body);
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
    static_cast<detail::ValueState<Message>*>(receive.state)->store(std::move(*message_));
  } else {
    static_cast<detail::ValueState<Status>*>(receive.state)->store(status_);
  }
  ledger.succeed(receive);
}

}  // namespace antiphon
