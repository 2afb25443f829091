#include "actors/api/receives.hpp"

#include "actors/api/arguments.hpp"
#include "actors/api/runtime_state.hpp"
#include "runtime/kernels/processor.hpp"

#include <utility>

namespace antiphon {

bool aim(ReceiveOperation& receive, const SourceFilter& from, TagFilter tag) {
  auto peers = checked_sources(from, *receive.team);
  if (peers) {
    receive.from = std::move(*peers);
    receive.tag = tag;
  }
  return peers.has_value();
}

bool give_back(const ReceiveOperation& receive, const Status& status, const Buffer* moved) noexcept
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
  return detail::runtime_of(receive).take_back(receive, status.source, status.tag, receive.arrival,
                                               {&data, 1});
} catch (const std::exception&) {
  return false;
}

bool give_back(const ReceiveOperation& receive, const Message& message,
               const Buffer* /*moved*/) noexcept {
  return detail::runtime_of(receive).take_back(receive, message.source(), message.tag(),
                                               receive.arrival, message.parts());
}

bool give_back(const ReceiveOperation& receive, const std::optional<Message>& message,
               const Buffer* moved) noexcept {
  return message && give_back(receive, *message, moved);
}

}  // namespace antiphon
