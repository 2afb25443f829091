#include <antiphon/error.hpp>
#include <antiphon/message.hpp>

#include "runtime/bytes.hpp"

#include <fmt/core.h>

#include <ostream>
#include <utility>

namespace antiphon {

Message::Message(int source, Tag tag, std::vector<Buffer> shapes)
    : source_(source), tag_(tag), parts_(std::move(shapes)) {
  std::size_t total = alignment;
  for (const Buffer& part : parts_) {
    std::size_t bytes = 0;
    if (__builtin_mul_overflow(part.count(), part.type().size(), &bytes) || bytes > PTRDIFF_MAX ||
        __builtin_add_overflow(total, round_up(bytes, alignment), &total)) {
      throw std::bad_alloc();
    }
  }
  storage_ = std::make_unique_for_overwrite<std::byte[]>(total);
  std::byte* next = storage_.get() + (-address_of({storage_.get(), total}) % alignment);
  for (Buffer& part : parts_) {
    part = Buffer(next, part.count(), part.type());
    next += round_up(part.size_bytes(), alignment);
  }
}

const Buffer& Message::checked_part(std::size_t index, ElementType type) const {
  if (index >= parts_.size()) {
    throw Error(ErrorCode::invalid_argument, "Message::part",
                fmt::format("`index` is {}, but the message from rank {} has {} part(s)", index,
                            source_, parts_.size()),
                {source_});
  }
  const Buffer& part = parts_[index];
  if (part.type() != type) {
    throw Error(ErrorCode::mismatch, "Message::part",
                fmt::format("rank {} sent part {} as {}[{}], but it is read as {}", source_, index,
                            to_string(part.type()), part.count(), to_string(type)),
                {source_});
  }
  return part;
}

void Message::expect_one_element(std::size_t index) const {
  if (const std::size_t count = parts_[index].count(); count != 1) {
    throw Error(ErrorCode::mismatch, "Message::value",
                fmt::format("rank {} sent {} elements in part {}, not one", source_, count, index),
                {source_});
  }
}

std::ostream& operator<<(std::ostream& out, Tag tag) { return out << tag.value; }

}  // namespace antiphon
