#include "actors/rank/matching/receive_target.hpp"

#include "actors/operations/message_batch.hpp"

#include <fmt/format.h>

#include <string>
#include <utility>
#include <vector>

namespace antiphon {

ReceiveTarget::ReceiveTarget(const ReceiveOperation& receive, PeerId source,
                             const EnvelopeHeader& header, Bytes& body, std::size_t max_bytes)
    : status_{receive.members->rank_of(source), header.tag, header.first_part.count} {
  if (const auto& buffer = receive.buffer) {
    if (header.part_count != 1 || header.first_part.type != buffer->type() ||
        header.first_part.count > buffer->count()) {
      const bool is_reply = receive.parent != nullptr;
      const char* const advice = is_reply ? "; use call" : "; use recv_message";
      refuse(receive, header, ErrorCode::mismatch,
             fmt::format("{} {}{}", is_reply ? "has a buffer of" : "received it into",
                         shape_text(*buffer), header.part_count != 1 ? advice : ""));
    }
    buffer_ = &*buffer;
    return;
  }
  if (receive.batch != nullptr && header.part_count == 1) {
    message_ = receive.batch->take_reusable(status_.source, header.tag, header.first_part);
  }
  if (!message_) {
    allocate(receive, header, body, max_bytes);
  }
}

void ReceiveTarget::allocate(const ReceiveOperation& receive, const EnvelopeHeader& header,
                             Bytes& body, std::size_t max_bytes) {
  std::size_t bytes_left = max_bytes;
  const auto checked = [&](const Shape& shape) {
    expect(shape.type.size() > 0, "a message has elements without a size");
    std::size_t bytes = 0;
    if (__builtin_mul_overflow(shape.count, shape.type.size(), &bytes) || bytes > bytes_left) {
      refuse(receive, header, ErrorCode::resource_exhausted,
             fmt::format("allocates at most {} bytes for a message "
                         "(ANTIPHON_MAX_MESSAGE_BYTES or `max_message_bytes`)",
                         max_bytes));
    }
    bytes_left -= bytes;
    return Buffer(nullptr, shape.count, shape.type);
  };
  const Buffer first = checked(header.first_part);
  std::vector<Buffer> several(header.part_count > 1 ? 1 : 0, first);
  while (!several.empty() && several.size() < header.part_count) {
    several.push_back(checked(take<Shape>(body)));
  }
  try {
    message_.emplace(status_.source, header.tag,
                     several.empty() ? std::span(&first, 1) : std::span<const Buffer>(several));
  } catch (const std::bad_alloc&) {
    refuse(receive, header, ErrorCode::resource_exhausted, "has no memory for it");
  }
}

void ReceiveTarget::refuse(const ReceiveOperation& receive, const EnvelopeHeader& header,
                           ErrorCode code, std::string_view problem) const {
  const std::string sent = header.part_count == 1 ? to_string(header.first_part)
                                                  : fmt::format("{} parts", header.part_count);
  if (receive.parent != nullptr) {
    throw failure(code, fmt::format("the message is {}, but its receiver {}", sent, problem));
  }
  throw failure(code,
                fmt::format("rank {} sent {} with tag {}, but rank {} {}", status_.source, sent,
                            header.tag.value, receive.members->rank(), problem),
                {status_.source});
}

std::span<const Buffer> ReceiveTarget::parts() noexcept {
  return message_ ? message_->parts()
                  : std::span(&filled_part_.emplace(first_elements(*buffer_, status_.count)), 1);
}

void ReceiveTarget::copy_from(Bytes data) const {
  const auto fill = [&data](const Buffer& part, std::size_t count) {
    const Bytes own = take_bytes(data, count * part.type().size());
    part.contiguous() ? copy_bytes(bytes_of(part).data(), own) : Region(part).write(0, own);
  };
  if (!message_) {
    fill(*buffer_, status_.count);
    return;
  }
  for (const Buffer& part : message_->parts()) {
    fill(part, part.count());
  }
}

void ReceiveTarget::store_result(ReceiveOperation& receive) {
  if (!message_) {
    store_value(receive, status_);
  } else if (receive.mode == ReceiveMode::multishot) {
    receive.batch->add(std::move(*message_), receive.arrival);
  } else if (receive.mode == ReceiveMode::next) {
    store_value(receive, std::move(message_));
  } else {
    store_value(receive, std::move(*message_));
  }
}

}  // namespace antiphon
