#include <antiphon/error.hpp>
#include <antiphon/message.hpp>

#include "runtime/kernels/bytes.hpp"

#include <fmt/format.h>

#include <ostream>
#include <utility>

namespace antiphon {
namespace {

// A listener's clients and servers have no ranks.
std::string describe_source(int source) {
  return source == no_rank ? "the peer" : fmt::format("rank {}", source);
}

std::vector<int> ranks_of_source(int source) {
  return source == no_rank ? std::vector<int>() : std::vector{source};
}

}  // namespace

Message::Message(int source, Tag tag, std::span<const Buffer> shapes)
    : source_(source), part_count_(static_cast<std::uint32_t>(shapes.size())), tag_(tag) {
  // Allocate exactly what is needed: the allocator is fastest up to 120 bytes.
  std::size_t data_bytes = 0;
  for (const Buffer& shape : shapes) {
    std::size_t bytes = 0;
    if (__builtin_mul_overflow(shape.count(), shape.type().size(), &bytes) ||
        __builtin_add_overflow(round_up(data_bytes, alignment), bytes, &data_bytes) ||
        data_bytes > PTRDIFF_MAX) {
      throw std::bad_alloc();
    }
  }
  constexpr std::size_t default_alignment = __STDCPP_DEFAULT_NEW_ALIGNMENT__;
  const std::size_t total = round_up(shapes.size_bytes(), default_alignment) +
                            (alignment - default_alignment) + data_bytes;
  storage_ = std::make_unique_for_overwrite<std::byte[]>(total);
  auto* part = reinterpret_cast<Buffer*>(storage_.get());
  std::byte* next = storage_.get() + shapes.size_bytes();
  for (const Buffer& shape : shapes) {
    next += -address_of({next, 0}) % alignment;
    std::construct_at(part++, next, shape.count(), shape.type());
    next += shape.size_bytes();
  }
}

void Message::throw_bad_part(std::size_t index, ElementType type) const {
  if (index >= parts().size()) {
    throw Error(ErrorCode::invalid_argument, "Message::part",
                fmt::format("`index` is {}, but the message from {} has {} part(s)", index,
                            describe_source(source_), parts().size()),
                ranks_of_source(source_));
  }
  const Buffer& part = parts()[index];
  throw Error(
      ErrorCode::mismatch, "Message::part",
      fmt::format("{} sent part {} as {}[{}], but it is read as {}", describe_source(source_),
                  index, to_string(part.type()), part.count(), to_string(type)),
      ranks_of_source(source_));
}

void Message::throw_not_one_element(std::size_t index) const {
  throw Error(ErrorCode::mismatch, "Message::value",
              fmt::format("{} sent {} elements in part {}, not one", describe_source(source_),
                          parts()[index].count(), index),
              ranks_of_source(source_));
}

std::ostream& operator<<(std::ostream& out, Tag tag) { return out << tag.value; }

}  // namespace antiphon
