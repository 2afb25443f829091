#include "actors/api/stream_state.hpp"

#include <utility>

namespace antiphon {

using detail::StreamState;

MessageStream Group::recv_stream(const SourceFilter& from, TagFilter tag,
                                 const CallOptions& options) const {
  return MessageStream(std::make_shared<StreamState>(*this, from, tag, options));
}

MessageStream::MessageStream(std::shared_ptr<StreamState> state) noexcept
    : state_(std::move(state)) {}

Future<std::optional<Message>> MessageStream::next() const { return state_->next(); }

void MessageStream::stop() const { state_->stop(); }

}  // namespace antiphon
