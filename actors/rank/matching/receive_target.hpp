#pragma once

#include "actors/operations/operation.hpp"
#include "actors/protocol/frames.hpp"

#include <cstddef>
#include <optional>
#include <span>
#include <string_view>

namespace antiphon {

/// Where a matched message's data goes: the receive's buffer, or a `Message` that is made to fit.
class ReceiveTarget {
 public:
  /// Takes the shapes of the parts off the front of `body`. Throws `Error` if the message does not
  /// fit `receive`, or needs more than `max_bytes` or than can be allocated.
  ReceiveTarget(const ReceiveOperation& receive, PeerId source, const EnvelopeHeader& header,
                Bytes& body, std::size_t max_bytes);

  [[nodiscard]] std::span<const Buffer> parts() const noexcept {
    return message_ ? message_->parts() : std::span(&buffer_, 1);
  }

  /// Fills the parts, which are in host memory, from the rest of an eager message's body.
  void copy_from(Bytes data) const;
  /// Gives `receive` its value, once the parts have been filled.
  void store_result(ReceiveOperation& receive);

 private:
  void allocate(const ReceiveOperation& receive, const EnvelopeHeader& header, Bytes& body,
                std::size_t max_bytes);
  [[noreturn]] void refuse(const ReceiveOperation& receive, const EnvelopeHeader& header,
                           ErrorCode code, std::string_view problem) const;

  Status status_;
  Buffer buffer_;
  std::optional<Message> message_;
};

}  // namespace antiphon
