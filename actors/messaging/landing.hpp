#pragma once

#include <antiphon/message.hpp>

#include "actors/operation.hpp"
#include "actors/protocol/frames.hpp"

#include <span>

namespace antiphon {

/// Where a matched message's data goes: the receive's buffer, or a `Message` made to fit.
class Landing {
 public:
  /// Takes the shapes off the front of `body`. Throws `Error` if the message does not fit
  /// `receive`, or it would have to allocate more than `limit`, or than there is.
  Landing(const ReceiveOperation& receive, int peer, const EnvelopeHeader& header, Bytes& body,
          std::size_t limit);

  [[nodiscard]] std::span<const Buffer> parts() const noexcept {
    return message_ ? message_->parts() : std::span(&buffer_, 1);
  }

  /// Gives `receive` the message, once the data is in the parts.
  void deliver(ReceiveOperation& receive);

 private:
  Status status_;
  Buffer buffer_;
  std::optional<Message> message_;
};

}  // namespace antiphon
