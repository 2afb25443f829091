#pragma once

#include <antiphon/diagnostics.hpp>
#include <antiphon/envelope.hpp>

#include "actors/protocol/context.hpp"
#include "actors/protocol/signature.hpp"

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>

namespace antiphon {

struct CollectiveDetails {
  Signature signature;
  std::uint64_t number = 0;
};

struct SendDetails {
  int to = 0;
  Tag tag;
  std::size_t bytes = 0;
};

struct ReceiveDetails {
  int first_sender = 0;
  std::size_t senders = 0;  ///< 0 for `any_source`.
  TagFilter tag;
};

struct MethodDetails {
  std::uint32_t method = 0;
  std::size_t request_bytes = 0;
};

/// An operation's arguments, without its buffers. Ranks are those of its group.
using OperationDetails =
    std::variant<std::monostate, CollectiveDetails, SendDetails, ReceiveDetails, MethodDetails>;

/// What the flight recorder keeps of an operation. It is turned into text only on demand.
struct CallRecord {
  const char* name = "";
  OperationDetails details;
  Context context = world_context;
  Context base_context = world_context;
  std::optional<std::uint64_t> key;
  std::shared_ptr<const std::string> label;
  TimePoint started;
  std::optional<TimePoint> ended;
  std::optional<Error> error;
  bool is_error_expected = false;  ///< See `Operation::expects`.

  /// The text of `OperationRecord::call`.
  [[nodiscard]] std::string call() const;
  [[nodiscard]] OperationRecord to_public(TimePoint now) const;
};

}  // namespace antiphon
