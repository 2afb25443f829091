#pragma once

#include <antiphon/message.hpp>

#include "actors/algorithms/custom_operands.hpp"
#include "actors/algorithms/operands.hpp"
#include "actors/operations/call_record.hpp"
#include "actors/operations/gpu_call.hpp"
#include "actors/operations/members.hpp"
#include "runtime/loop/completion.hpp"

#include <boost/intrusive/list.hpp>
#include <boost/intrusive/list_hook.hpp>

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <limits>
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

// A call on a group, as the API hands it to the rank actor. An operation shares one allocation with
// its future's state. Once it is posted, only the rank actor changes it.

namespace antiphon {

class MessageBatch;
struct TimeoutProbe;

/// A link of an intrusive list, which leaves the list by `unlink` or when it is destroyed.
using ListHook =
    boost::intrusive::list_base_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;

/// The same for a second list of one object.
using MemberHook =
    boost::intrusive::list_member_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;
template <class Node, MemberHook Node::* Member>
using MemberList =
    boost::intrusive::list<Node, boost::intrusive::member_hook<Node, MemberHook, Member>,
                           boost::intrusive::constant_time_size<false>>;

enum class OperationKind : std::uint8_t {
  collective,
  send,
  receive,
  // Requests and replies.
  call,
  channel,
  serve,
  served_call,
  drain,
  // The rest go on after their group has been aborted.
  agree,
  regroup,
  join_job,
  next_lost_rank,
  sleep,
};

/// The hook is for the `RequestTable`.
struct Operation : ListHook {
  explicit Operation(OperationKind own_kind) noexcept : kind(own_kind) {}
  Operation(const Operation&) = delete;
  Operation& operator=(const Operation&) = delete;
  virtual ~Operation() = default;

  virtual void write_details(OperationDetails& details) const noexcept { details = {}; }
  /// If `error` is a regular end of this operation, stores the value that says so and returns true.
  virtual bool succeeds_on(const Error& /*error*/) noexcept { return false; }
  /// Whether a healthy program can get `error`. If so, it is not counted as a failure, nor logged.
  [[nodiscard]] virtual bool expects(const Error& error) const noexcept {
    return error.code() == ErrorCode::cancelled;
  }

  /// For the `Error::outcome` of a failure.
  [[nodiscard]] virtual std::optional<CallOutcome> outcome_of(const Error& error) const noexcept {
    return error.outcome();
  }

  /// The completion of the future that waits for this operation's buffers.
  [[nodiscard]] Completion& future_completion() noexcept {
    return parent != nullptr ? parent->completion : completion;
  }

  /// Writes the call's arguments and its start into `record`.
  void describe_in(CallRecord& record) const noexcept {
    record.name = name;
    write_details(record.details);
    record.context = context;
    record.base_context = base_context;
    record.key = key;
    record.label = label;
    record.started = started;
  }
  [[nodiscard]] CallRecord record() const noexcept {
    CallRecord result;
    describe_in(result);
    return result;
  }

  /// `error` with this operation's name and label, for its future.
  [[nodiscard]] std::exception_ptr failure_for(const Error& error) const noexcept;

  const OperationKind kind;
  const char* name = "";
  std::shared_ptr<const Members> members;
  Context context = world_context;
  Context base_context = world_context;
  std::optional<std::uint64_t> key;          ///< Only for errors and records.
  std::shared_ptr<const std::string> label;  ///< From `Group::with_name`.
  Timeout timeout = no_timeout;
  TimePoint deadline = TimePoint::max();
  std::unique_ptr<GpuCall> gpu;  ///< Null unless a buffer is on a GPU.

  detail::State* state = nullptr;  ///< The future's.
  Completion completion;
  /// Set for a *child*: a send or a receive that the rank actor has started as a part of `parent`.
  /// A child has no future, deadline or record of its own.
  Operation* parent = nullptr;
  bool is_finished = false;

  /// How many links have yet to report that its last frames have left the process.
  int unsent_links = 0;
  /// It has its value, and waits only for those links. An interruption just ends that wait.
  bool cannot_fail = false;

  // For the `RequestTable`.
  std::uint64_t serial = 0;
  bool is_timed = false;  ///< `started` is set, and `deadline` includes `timeout`.
  bool is_indexed = false;
  TimePoint started;
  TimePoint timer;  ///< When the peers are probed, and after that the deadline.
  std::shared_ptr<TimeoutProbe> probe;
};

struct SendOperation final : Operation {
  static constexpr OperationKind own_kind = OperationKind::send;
  SendOperation() noexcept : Operation(own_kind) {}

  void write_details(OperationDetails& details) const noexcept override {
    details.emplace<SendDetails>() = {members->rank_of(to), tag, bytes};
  }

  [[nodiscard]] bool reads_gpu() const noexcept {
    return gpu && std::ranges::any_of(parts, [](const ConstBuffer& part) {
             return is_on_gpu(part) && part.count() > 0;
           });
  }

  /// Copies the list, but not the data.
  void set_parts(std::span<const ConstBuffer> list) {
    if (list.size() == 1) {
      parts = {&(only_part = list.front()), 1};
    } else {
      parts = several_parts = {list.begin(), list.end()};
    }
  }

  PeerId to = 0;
  Tag tag;
  std::span<const ConstBuffer> parts;
  ConstBuffer only_part;
  std::vector<ConstBuffer> several_parts;
  std::size_t bytes = 0;
  std::uint32_t id = 0;     ///< For `EnvelopeHeader::id`.
  bool may_arrive = false;  ///< Its data has been sent, and the receiver has not turned it down.
};

/// The part of a receive's buffer that a message of `count` elements fills.
inline Buffer first_elements(const Buffer& buffer, std::size_t count) noexcept {
  return Buffer(buffer.data(), count, buffer.type(), buffer.device())
      .with_stride(buffer.stride(), buffer.width());
}

/// What a receive does with its message, and what its future holds.
enum class ReceiveMode : std::uint8_t {
  take,       ///< A `Status` if it has a buffer, and otherwise a `Message`.
  probe,      ///< An `Envelope`. The message stays.
  discard,    ///< An `Envelope`. The message is dropped.
  next,       ///< A `Message`, or none at the end of the stream.
  multishot,  ///< Nothing. It stays posted, and adds messages to a `MessageBatch`.
};

/// Whether a stream's receive has failed only because the stream is over. `stop` is the stream's.
inline bool is_end_of_stream(const Error& error, const std::stop_token& stop) noexcept {
  return error.code() == ErrorCode::peer_left ||
         (error.code() == ErrorCode::cancelled && stop.stop_requested());
}

struct ReceiveOperation : Operation {
  static constexpr OperationKind own_kind = OperationKind::receive;
  ReceiveOperation() noexcept : Operation(own_kind) {}

  /// Its place in one queue of `PostedReceives`.
  struct QueueEntry : ListHook {
    ReceiveOperation* receive = nullptr;
  };

  void write_details(OperationDetails& details) const noexcept override {
    const auto peers = from.ranks();
    details.emplace<ReceiveDetails>() = {peers.empty() ? 0 : members->rank_of(peers.front()),
                                         peers.size(), tag};
  }
  bool succeeds_on(const Error& error) noexcept override;
  [[nodiscard]] bool expects(const Error& error) const noexcept override;

  [[nodiscard]] bool is_of_stream() const noexcept {
    return mode == ReceiveMode::next || mode == ReceiveMode::multishot;
  }
  [[nodiscard]] bool has_one_sender() const noexcept { return from.ranks().size() == 1; }

  SourceFilter from = any_source;  ///< Peer ids. A set is sorted, without repeats.
  TagFilter tag;
  std::optional<Buffer> buffer;
  ReceiveMode mode = ReceiveMode::take;
  /// The most that it allocates for a message, if that is less than `max_message_bytes`.
  std::size_t max_bytes = std::numeric_limits<std::size_t>::max();
  std::stop_token stream_stop;
  std::shared_ptr<const void>
      stream;  ///< Kept alive, since it passes on its caller's stop request.
  MessageBatch* batch = nullptr;

  // For the matching. The receive is either posted, or reading `message`.
  QueueEntry first_entry;
  std::vector<QueueEntry> other_entries;  ///< One for each sender after the first.
  std::optional<std::pair<PeerId, std::uint32_t>> message;  ///< Its source and id.
  std::uint64_t arrival = 0;     ///< The serial number of the message that it has taken.
  bool has_lent_buffer = false;  ///< A transport actor has been given `buffer` before.

  bool is_requeued = false;  ///< For the future: its message has been made receivable again.
};

/// The list node is for its `CollectiveQueue`.
struct CollectiveOperation final : Operation, detail::ListNode<CollectiveOperation> {
  static constexpr OperationKind own_kind = OperationKind::collective;
  CollectiveOperation() noexcept : Operation(own_kind) {}

  void write_details(OperationDetails& details) const noexcept override {
    details.emplace<CollectiveDetails>() = {signature, number};
  }

  /// Null unless the factor of a PREMUL_SUM is a buffer on a GPU.
  [[nodiscard]] const ConstBuffer* factor_on_gpu() const noexcept {
    const auto* buffer = std::get_if<ConstBuffer>(&factor);
    return buffer != nullptr && is_on_gpu(*buffer) ? buffer : nullptr;
  }

  Signature signature;
  Operands operands;
  ReduceOp::Factor factor;
  std::shared_ptr<const detail::CustomReduction> custom_reduction;  ///< Until it has its outcome.
  std::unique_ptr<CustomOperands> custom_operands;
  bool is_reproducible = false;
  std::string_view host_argument;  ///< The name of an argument in host memory, if there is one.

  /// Is called once, after `operands` have been exchanged. It returns true if it has set up new
  /// operands for a second phase. An `Error` that it throws is this rank's refusal of that phase.
  std::function<bool(CollectiveOperation&)> next_phase;
  /// Why this rank will not take part. The future has failed then, but the operation still goes
  /// through its queue, to tell the other ranks.
  std::optional<Error> refusal;

  // For the `CollectiveQueue`.
  std::uint64_t number = 0;  ///< From 1 in a group. It is 0 on a key, and for a `subgroup`.
  std::optional<Error> interruption;  ///< What ended it before it reached the front of its queue.
};

/// It succeeds at its deadline.
struct SleepOperation final : Operation {
  static constexpr OperationKind own_kind = OperationKind::sleep;
  SleepOperation() noexcept : Operation(own_kind) {}

  bool succeeds_on(const Error& error) noexcept override {
    return error.code() == ErrorCode::timeout;
  }
  [[nodiscard]] bool expects(const Error& /*error*/) const noexcept override { return true; }
};

inline bool is_service_operation(const Operation& operation) noexcept {
  return operation.kind >= OperationKind::call && operation.kind <= OperationKind::drain;
}

/// Null unless `operation` is a `Kind`.
template <class Kind>
Kind* as(Operation& operation) noexcept {
  return operation.kind == Kind::own_kind ? static_cast<Kind*>(&operation) : nullptr;
}

/// Shares ownership of an operation that has been posted, and whose future is not ready.
template <std::derived_from<Operation> Kind>
std::shared_ptr<Kind> share(Kind& operation) noexcept {
  return {operation.completion.state, &operation};
}

/// Stores the value of an operation whose future is a `Future<T>`.
template <class T>
void store_value(Operation& operation, T&& value) {
  using State = detail::ValueState<std::remove_cvref_t<T>>;
  static_cast<State*>(operation.state)->store(std::forward<T>(value));
}

/// The value that `store_value` has stored.
template <class T>
T& stored_value(Operation& operation) {
  return static_cast<detail::ValueState<T>*>(operation.state)->stored();
}

}  // namespace antiphon
