#pragma once

#include <antiphon/buffer.hpp>
#include <antiphon/detail/state.hpp>
#include <antiphon/envelope.hpp>
#include <antiphon/error.hpp>
#include <antiphon/reduce_op.hpp>

#include "actors/collectives/errand.hpp"
#include "actors/collectives/operands.hpp"
#include "actors/context.hpp"
#include "actors/signature.hpp"
#include "actors/team.hpp"

#include <functional>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

namespace antiphon {

struct SendOperation;
struct ReceiveOperation;
struct CollectiveOperation;

using AnyOperation =
    std::variant<std::shared_ptr<CollectiveOperation>, std::shared_ptr<SendOperation>,
                 std::shared_ptr<ReceiveOperation>>;
using Deadlines = std::multimap<TimePoint, AnyOperation>;
using ReceiveQueue = std::list<std::shared_ptr<ReceiveOperation>>;

/// A call, as the rank actor receives it. Once posted, only the holder of the loop touches it.
struct Operation {
  const char* name = "";
  std::shared_ptr<const Team> team;
  Context context = world_context;
  std::optional<std::uint64_t> key;  ///< For errors only.
  Timeout timeout = no_timeout;
  TimePoint deadline = TimePoint::max();
  /// Its future's, which lives in the same allocation.
  detail::State* state = nullptr;

  /// For a custom reduction, which must have returned before the future completes.
  std::unique_ptr<Errand> errand;

  // The ledger's.
  bool answered = false;
  TimePoint started;
  std::optional<Deadlines::iterator> entry;
};

struct SendOperation : Operation {
  int to = 0;  ///< A peer.
  Tag tag;
  std::vector<ConstBuffer> parts;
  std::size_t bytes = 0;

  std::uint32_t id = 0;  ///< The sender's.
};

/// With a buffer its future holds a `Status`; without, a `Message`; and a probe's, an `Envelope`.
struct ReceiveOperation : Operation {
  SourceFilter from = any_source;  ///< Peers. A set is sorted, without repeats.
  TagFilter tag;
  std::optional<Buffer> buffer;
  bool probes = false;

  // The receiver's. It is waiting in `places`, or has been matched and is reading a message.
  std::uint64_t serial = 0;
  std::vector<ReceiveQueue::iterator> places;
  std::optional<std::pair<int, std::uint32_t>> message;  ///< Its source and id.
};

struct CollectiveOperation : Operation {
  Signature signature;
  Operands operands;
  ReduceOp::Factor factor;
  /// Is called once, after a turn has gone well, and returns whether it has set up another. An
  /// `Error` that it throws is this rank's refusal of that other turn.
  std::function<bool(CollectiveOperation&)> sequel;
  /// Why this rank will not take part. It has its answer then, but still takes its turn.
  std::optional<Error> refusal;

  // The lane's.
  std::uint64_t number = 0;
  std::optional<Error> interruption;  ///< What ended it before its turn had come.
};

/// Gives the future of `operation`, which is one of a `T`, its value.
template <class T>
void store_value(Operation& operation, T&& value) {
  using State = detail::ValueState<std::remove_cvref_t<T>>;
  static_cast<State*>(operation.state)->store(std::forward<T>(value));
}

/// An error for the ledger to put an operation's name on.
inline Error failure(ErrorCode code, std::string reason, std::vector<int> ranks = {}) {
  return {code, "", std::move(reason), std::move(ranks)};
}

/// `error`, as a failure of `operation`.
inline std::exception_ptr failure_of(const Operation& operation, const Error& error) {
  return std::make_exception_ptr(
      Error(error.code(), operation.name, error.reason(), error.ranks()));
}

/// Why an operation is being ended from outside.
struct Interruption {
  ErrorCode code;
  std::string what_happened;  ///< "was cancelled", "timed out after 5 s"
};

}  // namespace antiphon
