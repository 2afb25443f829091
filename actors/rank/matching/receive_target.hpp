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

  /// The buffers that the message fills. The span is valid until this object moves.
  [[nodiscard]] std::span<const Buffer> parts() noexcept;

  /// Fills the parts, which are in host memory, from the rest of an eager message's body.
  void copy_from(Bytes data) const;
  /// Gives `receive` its value, once the parts have been filled.
  void store_result(ReceiveOperation& receive);

 private:
  [[gnu::noinline]] void allocate(const ReceiveOperation& receive, const EnvelopeHeader& header,
                                  Bytes& body, std::size_t max_bytes);
  [[gnu::noinline]] [[noreturn]] void refuse(const ReceiveOperation& receive,
                                             const EnvelopeHeader& header, ErrorCode code,
                                             std::string_view problem) const;

  Status status_;
  const Buffer* buffer_ = nullptr;  ///< The receive's, which may be longer than the message.
  std::optional<Buffer> filled_part_;
  std::optional<Message> message_;
};

}  // namespace antiphon
