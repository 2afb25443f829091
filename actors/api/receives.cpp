#include "actors/api/receives.hpp"

#include "actors/api/arguments.hpp"
#include "actors/api/runtime_state.hpp"
#include "actors/protocol/envelope.hpp"
#include "runtime/kernels/processor.hpp"

#include <cstddef>
#include <memory>
#include <span>
#include <utility>
#include <vector>

namespace antiphon {
namespace {

/// Packs `parts` into an eager message again. Throws `std::bad_alloc`.
bool post_requeue(const ReceiveOperation& receive, int source, Tag tag,
                  std::span<const Buffer> parts) {
  if (source == no_rank) {
    return true;
  }
  const std::vector<ConstBuffer> data(parts.begin(), parts.end());
  const EnvelopeHeader header =
      envelope_of(FrameKind::eager, receive.context, receive.base_context, tag, data);
  auto frame = std::make_shared<StoredFrame>(
      Frame{object_bytes(header), envelope_body(data, /*with_data=*/true)});
  return detail::runtime_of(receive).post(
      message::Requeue{receive.members->peer(source), receive.arrival, std::move(frame)});
}

}  // namespace

bool set_pattern(ReceiveOperation& receive, const SourceFilter& from, TagFilter tag) {
  receive.tag = tag;
  return find_sources(from, *receive.members, receive.from);
}

bool requeue(const ReceiveOperation& receive, const Status& status, const Buffer* moved) noexcept
    try {
  const Buffer whole = moved != nullptr ? *moved : receive.buffer.value_or(Buffer());
  const Stream stream = is_on_gpu(whole) ? receive.gpu->gpu().staging_stream() : Stream();
  Buffer data = Buffer(whole.data(), status.count, whole.type(), whole.device(), stream)
                    .with_stride(whole.stride(), whole.width());
  std::vector<std::byte> copy;
  if (is_on_gpu(data)) {
    copy.resize(data.size_bytes());
    read_and_wait(data, copy);
    data = {copy.data(), data.count(), data.type()};
  }
  return post_requeue(receive, status.source, status.tag, {&data, 1});
} catch (const std::exception&) {
  return false;
}

bool requeue(const ReceiveOperation& receive, const Message& message,
             const Buffer* /*moved*/) noexcept try {
  return post_requeue(receive, message.source(), message.tag(), message.parts());
} catch (const std::bad_alloc&) {
  return false;
}

bool requeue(const ReceiveOperation& receive, const std::optional<Message>& message,
             const Buffer* moved) noexcept {
  return message && requeue(receive, *message, moved);
}

}  // namespace antiphon
