#pragma once

#include <antiphon/buffer.hpp>
#include <antiphon/detail/state.hpp>
#include <antiphon/envelope.hpp>
#include <antiphon/error.hpp>
#include <antiphon/message.hpp>
#include <antiphon/reduce_op.hpp>

#include "actors/collectives/errand.hpp"
#include "actors/collectives/operands.hpp"
#include "actors/diagnosis/call_record.hpp"
#include "actors/gpu/gpu_call.hpp"
#include "actors/interruption.hpp"
#include "actors/operations/members.hpp"
#include "actors/protocol/context.hpp"
#include "actors/protocol/signature.hpp"
#include "runtime/futures/unhandled.hpp"
#include "runtime/system/insist.hpp"

#include <algorithm>
#include <atomic>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

namespace antiphon {

struct SendOperation;
struct ReceiveOperation;
struct CollectiveOperation;
struct ShrinkOperation;
struct LossOperation;

using AnyOperation = std::variant<std::shared_ptr<CollectiveOperation>,
                                  std::shared_ptr<SendOperation>, std::shared_ptr<ReceiveOperation>,
                                  std::shared_ptr<ShrinkOperation>, std::shared_ptr<LossOperation>>;
using Deadlines = std::multimap<TimePoint, AnyOperation>;
using ReceiveQueue = std::list<std::shared_ptr<ReceiveOperation>>;

/// A call, as the rank actor receives it. Once posted, only the holder of the loop touches it.
struct Operation {
  virtual ~Operation() = default;

  [[nodiscard]] virtual Particulars particulars() const noexcept { return {}; }
  /// Whether `error` is a regular ending. If so, it has stored the value that says that.
  virtual bool excuses(const Error& /*error*/) noexcept { return false; }
  /// Whether a healthy program can get `error`. It then counts as no failure, and is not logged.
  [[nodiscard]] virtual bool expects(const Error& error) const noexcept {
    return error.code() == ErrorCode::cancelled;
  }
  /// Writes what the call was.
  void describe_in(CallRecord& record) const noexcept {
    record.name = name;
    record.particulars = particulars();
    record.base_context = base_context;
    record.key = key;
    record.label = label;
    record.started = started;
  }
  /// Its record while it is pending.
  [[nodiscard]] CallRecord record() const noexcept {
    CallRecord result;
    describe_in(result);
    return result;
  }

  const char* name = "";
  std::shared_ptr<const Members> team;
  Context context = world_context;
  Context base_context = world_context;  ///< The context of its group, without the key.
  // For errors and records only.
  std::optional<std::uint64_t> key;
  std::shared_ptr<const std::string> label;

  Timeout timeout = no_timeout;
  TimePoint deadline = TimePoint::max();
  /// Its future's, which lives in the same allocation.
  detail::State* state = nullptr;
  std::weak_ptr<detail::State> shared_state;

  std::unique_ptr<Errand> errand;  ///< For a custom reduction.
  std::unique_ptr<GpuCall> gpu;    ///< Null unless a buffer is on one.

  // For `Custody`, which counts the ledger among the custodians.
  std::atomic<int> custodians = 1;
  std::exception_ptr held_back;

  // For `succeed_when_sent`.
  int pending_flushes = 0;
  bool cannot_fail = false;  ///< An interruption only ends its wait for those flushes.

  // The ledger's.
  bool answered = false;
  TimePoint started;
  std::optional<Deadlines::iterator> entry;
};

struct SendOperation final : Operation {
  [[nodiscard]] Particulars particulars() const noexcept override {
    return SendParticulars{team->rank_of(to), tag, bytes};
  }

  [[nodiscard]] bool reads_gpu() const noexcept {
    return gpu && std::ranges::any_of(parts, [](const ConstBuffer& part) {
             return is_on_gpu(part) && part.count() > 0;
           });
  }

  /// Takes a copy of the list.
  void set_parts(std::span<const ConstBuffer> list) {
    if (list.size() == 1) {
      parts = {&(only_part = list.front()), 1};
    } else {
      parts = several_parts = {list.begin(), list.end()};
    }
  }

  int to = 0;  ///< A peer.
  Tag tag;
  std::span<const ConstBuffer> parts;
  ConstBuffer only_part;
  std::vector<ConstBuffer> several_parts;
  std::size_t bytes = 0;

  std::uint32_t id = 0;  ///< The sender's.
};

/// What a receive does with its message.
enum class Purpose : std::uint8_t {
  take,     ///< With a buffer its future holds a `Status`, and without, a `Message`.
  probe,    ///< Its future holds an `Envelope`.
  discard,  ///< The same.
  next,     ///< Its future holds a `Message`, or none at the end of the stream.
  harvest,  ///< It adds to a `Harvest`, and its future holds nothing.
};

class Harvest;

/// Whether a receive for a stream, which `stop` ends, has failed just because that is over.
inline bool is_end_of_stream(const Error& error, const std::stop_token& stop) noexcept {
  return error.code() == ErrorCode::peer_left ||
         (error.code() == ErrorCode::cancelled && stop.stop_requested());
}

struct ReceiveOperation final : Operation {
  [[nodiscard]] Particulars particulars() const noexcept override {
    const auto peers = from.ranks();
    return ReceiveParticulars{peers.empty() ? 0 : team->rank_of(peers.front()), peers.size(), tag};
  }

  bool excuses(const Error& error) noexcept override {
    const bool is_over = purpose == Purpose::next && is_end_of_stream(error, stream_stop);
    if (is_over) {
      static_cast<detail::ValueState<std::optional<Message>>*>(state)->store();
    }
    return is_over;
  }

  [[nodiscard]] bool is_of_stream() const noexcept {
    return purpose == Purpose::next || purpose == Purpose::harvest;
  }

  [[nodiscard]] bool expects(const Error& error) const noexcept override {
    switch (error.code()) {
      case ErrorCode::cancelled:
      case ErrorCode::shutdown: return true;
      case ErrorCode::peer_left:
        return is_of_stream() || from.ranks().size() != 1 || purpose == Purpose::discard;
      case ErrorCode::timeout: return purpose == Purpose::discard;
      default: return false;
    }
  }

  SourceFilter from = any_source;  ///< Peers. A set is sorted, without repeats.
  TagFilter tag;
  std::optional<Buffer> buffer;
  Purpose purpose = Purpose::take;
  std::stop_token stream_stop;
  std::shared_ptr<const void> stream;  ///< Kept alive, since it passes its caller's stop on.
  Harvest* harvest = nullptr;

  // The receiver's. It is waiting in `places`, or has been matched and is reading a message.
  std::uint64_t serial = 0;
  std::vector<ReceiveQueue::iterator> places;
  std::optional<std::pair<int, std::uint32_t>> message;  ///< Its source and id.
  std::uint64_t arrival = 0;  ///< Of the message that it has got, among all.

  bool given_back = false;  ///< The future's.
};

struct CollectiveOperation final : Operation {
  [[nodiscard]] Particulars particulars() const noexcept override {
    return CollectiveParticulars{signature, number};
  }
  /// Null unless it is a buffer there.
  [[nodiscard]] const ConstBuffer* factor_on_gpu() const noexcept {
    const auto* buffer = std::get_if<ConstBuffer>(&factor);
    return buffer != nullptr && is_on_gpu(*buffer) ? buffer : nullptr;
  }

  Signature signature;
  Operands operands;
  ReduceOp::Factor factor;
  bool is_reproducible = false;
  std::string_view host_argument;  ///< The name of one that is in host memory, if any.
  /// Is called once, after a turn has gone well, and returns whether it has set up another. An
  /// `Error` that it throws is this rank's refusal of that other turn.
  std::function<bool(CollectiveOperation&)> sequel;
  /// Why this rank will not take part. It has its answer then, but still takes its turn.
  std::optional<Error> refusal;

  // The lane's.
  std::uint64_t number = 0;  ///< From 1 in a group. On a key, and for a subgroup, there is none.
  std::optional<Error> interruption;  ///< What ended it before its turn had come.
};

struct ShrinkOperation final : Operation {
  /// Stores the new group in the future.
  std::function<void(std::shared_ptr<const Members>, Context)> found;

  Context council = 0;  ///< Where the members agree on it.
};

/// Its future holds a `LostRank`.
struct LossOperation final : Operation {
  [[nodiscard]] bool expects(const Error& error) const noexcept override {
    return error.code() == ErrorCode::cancelled || error.code() == ErrorCode::shutdown ||
           error.code() == ErrorCode::peer_left;
  }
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
  return insist([&] {
    const std::string place = operation.label ? "in \"" + *operation.label + "\": " : "";
    const Error named(error.code(), operation.name, place + error.reason(), error.ranks());
    return operation.expects(error) ? std::make_exception_ptr(ExpectedError(named))
                                    : std::make_exception_ptr(named);
  });
}

inline Operation& base_of(const AnyOperation& operation) {
  return std::visit([](const auto& pointer) -> Operation& { return *pointer; }, operation);
}

/// Null unless `operation` is of that kind.
template <class Kind>
Kind* as(const AnyOperation& operation) noexcept {
  const auto* pointer = std::get_if<std::shared_ptr<Kind>>(&operation);
  return pointer != nullptr ? pointer->get() : nullptr;
}

}  // namespace antiphon
