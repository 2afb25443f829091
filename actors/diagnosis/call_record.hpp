#pragma once

#include <antiphon/diagnostics.hpp>
#include <antiphon/envelope.hpp>

#include "actors/protocol/context.hpp"
#include "actors/protocol/signature.hpp"

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace antiphon {

struct CollectiveParticulars {
  Signature signature;
  std::uint64_t number = 0;
};

struct SendParticulars {
  int to = 0;
  Tag tag;
  std::size_t bytes = 0;
};

struct ReceiveParticulars {
  int from = 0;             ///< The first of the senders,
  std::size_t senders = 0;  ///< of which `any_source` has none.
  TagFilter tag;
};

/// An operation's arguments, without its memory. Ranks are those of its group.
using Particulars =
    std::variant<std::monostate, CollectiveParticulars, SendParticulars, ReceiveParticulars>;

/// What is kept of an operation. Every one leaves a record, so it becomes text only on demand.
struct CallRecord {
  const char* name = "";
  Particulars particulars;
  Context base_context = world_context;
  std::optional<std::uint64_t> key;
  std::shared_ptr<const std::string> label;

  TimePoint started;
  std::optional<TimePoint> ended;
  std::optional<ErrorCode> failure;
  std::string reason;
  std::vector<int> ranks;

  /// As in `OperationRecord::call`.
  [[nodiscard]] std::string call() const;
  [[nodiscard]] OperationRecord for_users(TimePoint now) const;
};

}  // namespace antiphon
