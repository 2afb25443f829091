#pragma once

#include <antiphon/batch.hpp>
#include <antiphon/blocks.hpp>
#include <antiphon/buffer.hpp>
#include <antiphon/detail/owning.hpp>
#include <antiphon/envelope.hpp>
#include <antiphon/export.hpp>
#include <antiphon/future.hpp>
#include <antiphon/lost_rank.hpp>
#include <antiphon/message.hpp>
#include <antiphon/message_stream.hpp>
#include <antiphon/options.hpp>
#include <antiphon/parts.hpp>
#include <antiphon/reduce_op.hpp>

#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace antiphon {

namespace detail {

class Call;
class RuntimeState;
class Members;

template <>
inline constexpr bool is_argument<CallOptions> = true;

/// What an out-of-place reduction reads. A string is no such thing: for "avg", see ReduceOp::parse.
template <class T>
concept ReducedInput =
    std::convertible_to<T, ConstBuffer> && !std::convertible_to<T, std::string_view>;

}  // namespace detail

/// A set of ranks that communicate: a cheap, thread-safe handle, which may outlive its runtime.
///
/// Operations never block, and report every failure through their future, bad arguments too.
/// A named buffer is borrowed until the future completes; where a call has just one, it can be
/// moved in instead, and comes back in the future. After a failure, outputs are unspecified.
/// An input is never changed, unless it is the output too; otherwise the two must not overlap.
/// Every rank that a call takes or gives is a rank in this group.
///
/// Collectives match, and run, in the order in which each rank issues them. One that is cancelled,
/// times out or differs between ranks fails the later ones of its group or key, on every rank.
class ANTIPHON_API Group {
 public:
  /// For the library; programs get a group from `Runtime::world` or `run_local`.
  explicit Group(std::shared_ptr<detail::RuntimeState> engine) noexcept;
  // No move: a handle is never left empty.
  Group(const Group&) = default;
  Group& operator=(const Group&) = default;
  ~Group() = default;

  [[nodiscard]] int rank() const noexcept;
  [[nodiscard]] int size() const noexcept;

  /// A view of this group, made without communication, whose collectives have an order of their
  /// own and whose messages match only its receives. Equal keys give the same view.
  [[nodiscard]] Group keyed(std::uint64_t key) const noexcept;
  /// This group with another default timeout. A receive from several senders still has none.
  [[nodiscard]] Group with_timeout(Timeout timeout) const noexcept;
  /// This group under a name, which its operations bear in errors, the flight record and the trace.
  /// It has no effect on matching. Keyed views keep it, and new groups do not.
  [[nodiscard]] Group with_name(std::string name) const;

  /// This group, but its reductions give the same bits on GPUs as on the host. Those whose result
  /// NCCL would round in its own way are staged instead, which is slower. It is enough for one rank
  /// to ask. Keyed views and new groups keep it.
  [[nodiscard]] Group reproducible() const noexcept;

  /// What `rank` of this group is called in `other`, if it is a member. Throws
  /// `ErrorCode::invalid_argument` for a rank out of range, or a group of another runtime.
  [[nodiscard]] std::optional<int> translate(int rank, const Group& other) const;

  // New groups. Each has an order of collectives and messages of its own, shares the runtime's
  // links, and has this handle's timeout. Once its handles are gone, all that can remain of it is
  // the error of a collective that failed, and messages that nobody received.

  /// A collective. The ranks that give the same `color` form a group, ordered by `key`, then rank.
  Future<Group> split(int color, int key = 0, const CallOptions& options = {}) const;
  /// The same, but a rank without a color gets no group.
  Future<std::optional<Group>> split(std::optional<int> color, int key = 0,
                                     const CallOptions& options = {}) const;
  /// The group of `ranks`, in that order. Only they call it. It takes no place among this group's
  /// collectives: calls with the same set of ranks match in the order issued. If one times out or
  /// is cancelled, so do the later ones; try again on a keyed view.
  Future<Group> subgroup(const std::vector<int>& ranks, const CallOptions& options = {}) const;
  /// A collective. The same ranks, as a new group.
  Future<Group> duplicate(const CallOptions& options = {}) const;

  // Failure. `shrink` and `next_lost_rank` work whatever has happened to the group.

  /// Fails the pending and later operations of this group and its keys, or of this key alone, on
  /// every member, with `ErrorCode::aborted` and `reason`. Returns at once, on any thread.
  void abort(std::string_view reason = {}) const;

  /// Takes the turn of a collective that this rank cannot call, as for an argument that a binding
  /// cannot convert. It fails with `error` here and on the others, and the group goes on.
  Future<void> refuse(const Error& error) const;

  /// Every member that is still there calls it, and gets a new group of those, in their order: the
  /// same wherever it succeeds. It takes no place among the collectives. A member that goes during
  /// the call may still be in the new group, which then fails and can be shrunk in turn.
  ///
  /// It needs more than half of the members that are not known to have exited, and otherwise fails
  /// with `ErrorCode::no_quorum`, or `excluded`. A call that fails is not taken back: the others
  /// may count this rank in, and calling again continues the same attempt.
  Future<Group> shrink(const CallOptions& options = {}) const;

  /// Completes with the first lost member that no earlier call on this group or key has given. It
  /// has no deadline unless given one, and fails with `ErrorCode::peer_left` once no other member
  /// is left to lose.
  Future<LostRank> next_lost_rank(const CallOptions& options = {}) const;

  // Reductions. Each follows the pairwise tree over ranks, so all give the same bits. On GPUs, see
  // `reproducible`.

  /// Replaces `data` by the reduction of all ranks' `data`.
  Future<void> all_reduce(const Buffer& data, const ReduceOp& op = {},
                          const CallOptions& options = {}) const {
    return all_reduce_into(data, data, op, options);
  }
  template <Ownable T>
  Future<T> all_reduce(T&& data, const ReduceOp& op = {}, const CallOptions& options = {}) const {
    return detail::owning(std::forward<T>(data),
                          [&](T& owned) { return all_reduce(owned, op, options); });
  }
  template <detail::ReducedInput Input>
  Future<void> all_reduce(const Buffer& output, Input&& input, const ReduceOp& op = {},
                          const CallOptions& options = {}) const {
    return all_reduce_into(output, std::forward<Input>(input), op, options);
  }

  /// Leaves the reduction on `root` alone. On the others, `data` is only read and `output` ignored.
  Future<void> reduce(const Buffer& data, int root, const ReduceOp& op = {},
                      const CallOptions& options = {}) const {
    return reduce(data, data, root, op, options);
  }
  template <Ownable T>
  Future<T> reduce(T&& data, int root, const ReduceOp& op = {},
                   const CallOptions& options = {}) const {
    return detail::owning(std::forward<T>(data),
                          [&](T& owned) { return reduce(owned, root, op, options); });
  }
  Future<void> reduce(const Buffer& output, const ConstBuffer& input, int root,
                      const ReduceOp& op = {}, const CallOptions& options = {}) const;
  /// The root is missing: a number to be reduced would be taken for it. With an `int`, it is.
  template <class T>
    requires(std::is_arithmetic_v<T> && !std::same_as<T, int>)
  void reduce(const Buffer& output, T input, const ReduceOp& op = {},
              const CallOptions& options = {}) const = delete;

  /// Rank r gets the reduction of all ranks' block r. Counts are the same on every rank. In place,
  /// `output` is this rank's block of `input`.
  Future<void> reduce_scatter(const Buffer& output, const ConstBlocks& input,
                              const ReduceOp& op = {}, const CallOptions& options = {}) const;
  /// In place: the result replaces this rank's block, and the other blocks stay as they are.
  Future<void> reduce_scatter(const Blocks& data, const ReduceOp& op = {},
                              const CallOptions& options = {}) const;
  template <Ownable T>
  Future<T> reduce_scatter(T&& data, const ReduceOp& op = {},
                           const CallOptions& options = {}) const {
    return detail::owning(std::forward<T>(data),
                          [&](T& owned) { return reduce_scatter(owned, op, options); });
  }

  /// Rank r gets the reduction of ranks 0 to r.
  Future<void> scan(const Buffer& data, const ReduceOp& op = {},
                    const CallOptions& options = {}) const {
    return scan_into(data, data, op, options);
  }
  template <Ownable T>
  Future<T> scan(T&& data, const ReduceOp& op = {}, const CallOptions& options = {}) const {
    return detail::owning(std::forward<T>(data),
                          [&](T& owned) { return scan(owned, op, options); });
  }
  template <detail::ReducedInput Input>
  Future<void> scan(const Buffer& output, Input&& input, const ReduceOp& op = {},
                    const CallOptions& options = {}) const {
    return scan_into(output, std::forward<Input>(input), op, options);
  }

  /// Rank r gets the reduction of ranks 0 to r - 1. Rank 0 gets the identity of `op`, such as 0 for
  /// SUM; a custom reduction has none, and leaves its output as it was.
  Future<void> exclusive_scan(const Buffer& data, const ReduceOp& op = {},
                              const CallOptions& options = {}) const {
    return exclusive_scan_into(data, data, op, options);
  }
  template <Ownable T>
  Future<T> exclusive_scan(T&& data, const ReduceOp& op = {},
                           const CallOptions& options = {}) const {
    return detail::owning(std::forward<T>(data),
                          [&](T& owned) { return exclusive_scan(owned, op, options); });
  }
  template <detail::ReducedInput Input>
  Future<void> exclusive_scan(const Buffer& output, Input&& input, const ReduceOp& op = {},
                              const CallOptions& options = {}) const {
    return exclusive_scan_into(output, std::forward<Input>(input), op, options);
  }

  // Collectives that only move data, of any type.

  /// Completes once every rank has called it.
  Future<void> barrier(const CallOptions& options = {}) const;

  /// Replaces `data` by `root`'s.
  Future<void> broadcast(const Buffer& data, int root, const CallOptions& options = {}) const;
  template <Ownable T>
  Future<T> broadcast(T&& data, int root, const CallOptions& options = {}) const {
    return detail::owning(std::forward<T>(data),
                          [&](T& owned) { return broadcast(owned, root, options); });
  }

  /// Block r of `output` gets rank r's `input`. Counts are the same on every rank. In place,
  /// `input` is this rank's block of `output`.
  Future<void> all_gather(const Blocks& output, const ConstBuffer& input,
                          const CallOptions& options = {}) const;
  /// In place: every rank brings its own block of `data`, and gets the others.
  Future<void> all_gather(const Blocks& data, const CallOptions& options = {}) const;
  template <Ownable T>
  Future<T> all_gather(T&& data, const CallOptions& options = {}) const {
    return detail::owning(std::forward<T>(data),
                          [&](T& owned) { return all_gather(owned, options); });
  }

  /// Like `all_gather`, on `root` alone. On the others `output` is ignored, but for its form: if
  /// the root gives counts or a list then so do they, if only `{{}, Counts()}`.
  Future<void> gather(const Blocks& output, const ConstBuffer& input, int root,
                      const CallOptions& options = {}) const;

  /// Rank r gets block r of `root`'s `input`. On the others `input` is ignored, but for its form,
  /// as in `gather`. In place, the root's `output` is its own block of `input`.
  Future<void> scatter(const Buffer& output, const ConstBlocks& input, int root,
                       const CallOptions& options = {}) const;

  /// Block r of `output` gets this rank's block of rank r's `input`. If any rank gives counts or a
  /// list, all do; what one sends another must have the count that the other expects.
  Future<void> all_to_all(const Blocks& output, const ConstBlocks& input,
                          const CallOptions& options = {}) const;
  /// In place: each block is swapped with the rank that it is for.
  Future<void> all_to_all(const Blocks& data, const CallOptions& options = {}) const {
    return all_to_all(data, data, options);
  }
  template <Ownable T>
  Future<T> all_to_all(T&& data, const CallOptions& options = {}) const {
    return detail::owning(std::forward<T>(data),
                          [&](T& owned) { return all_to_all(owned, options); });
  }

  // Coalesced forms: the operation on each buffer of a list, as one collective with the same
  // results. The buffers of a reduction have one type.

  Future<void> all_reduce_coalesced(const BufferList& data, const ReduceOp& op = {},
                                    const CallOptions& options = {}) const;
  Future<void> reduce_coalesced(const BufferList& data, int root, const ReduceOp& op = {},
                                const CallOptions& options = {}) const;
  Future<void> broadcast_coalesced(const BufferList& data, int root,
                                   const CallOptions& options = {}) const;
  /// Each output holds `size()` equal blocks.
  Future<void> all_gather_coalesced(const BufferList& outputs, const ConstBufferList& inputs,
                                    const CallOptions& options = {}) const;
  /// Each input holds `size()` equal blocks.
  Future<void> reduce_scatter_coalesced(const BufferList& outputs, const ConstBufferList& inputs,
                                        const ReduceOp& op = {},
                                        const CallOptions& options = {}) const;

  // Messages. A peer may be `no_rank`.

  /// Succeeds when a small message has left this process, or a large one has been received.
  /// Messages to one rank match in the order sent. If the deadline has passed already, nothing is
  /// sent. A message that is cancelled or times out later may still arrive, but only whole, and
  /// fails a receive from this rank alone that had matched it.
  Future<void> send(const ConstBuffer& data, int to, Tag tag = {},
                    const CallOptions& options = {}) const {
    return send_parts({&data, 1}, to, tag, options);
  }
  template <Ownable T>
  Future<T> send(T&& data, int to, Tag tag = {}, const CallOptions& options = {}) const {
    return detail::owning(std::forward<T>(data),
                          [&](T& owned) { return send(owned, to, tag, options); });
  }
  /// Sends several parts as one message, for `recv_message`.
  Future<void> send(Parts parts, int to, Tag tag = {}, const CallOptions& options = {}) const;

  /// Receives a message of `data`'s type and at most its count. Any other message that matches is
  /// consumed, and fails the receive. A receive that is cancelled or times out consumes nothing.
  /// Only a receive from one rank has the group's timeout by default. One from several goes on
  /// waiting if a message breaks off, which may have overwritten any part of `data`.
  Future<Status> recv(const Buffer& data, const SourceFilter& from, TagFilter tag = {},
                      const CallOptions& options = {}) const;
  template <Ownable T>
  Future<Received<T>> recv(T&& data, const SourceFilter& from, TagFilter tag = {},
                           const CallOptions& options = {}) const {
    return detail::owning(std::forward<T>(data),
                          [&](T& owned) { return recv(owned, from, tag, options); });
  }

  /// `recv(data, any_source, ...)`. Senders with a message waiting take turns.
  template <class T>
    requires std::convertible_to<T, Buffer> || Ownable<T>
  auto recv_any_source(T&& data, TagFilter tag = {}, const CallOptions& options = {}) const {
    return recv(std::forward<T>(data), any_source, tag, options);
  }

  /// Receives a message of any size, types and number of parts.
  Future<Message> recv_message(const SourceFilter& from, TagFilter tag = {},
                               const CallOptions& options = {}) const;

  /// The messages that such receives would get, one after another. A request of the `stop_token`
  /// stops the stream, and a limit applies to each wait for a message; by default there is none.
  [[nodiscard]] MessageStream recv_stream(const SourceFilter& from, TagFilter tag = {},
                                          const CallOptions& options = {}) const;

  /// Completes when a message is there that such a receive would match, and leaves it there. A
  /// receive from its source, with its tag, then gets it, unless another receive is quicker.
  Future<Envelope> probe(const SourceFilter& from, TagFilter tag = {},
                         const CallOptions& options = {}) const;

  /// A receive that throws its message away, such as a reply that is no longer wanted. The send
  /// succeeds, and a large message's data never travels.
  Future<Envelope> discard(const SourceFilter& from, TagFilter tag = {},
                           const CallOptions& options = {}) const;

  /// Starts all of `batch`, or with a bad argument none of it, so that exchanges cannot deadlock.
  /// Completes when all have ended, even if one fails: with the receives' statuses in order, or
  /// with the first failure, and then it has consumed no message. Each has the group's timeout by
  /// default, whoever may send.
  Future<std::vector<Status>> batch_send_recv(const Batch& batch,
                                              const CallOptions& options = {}) const;

 private:
  friend detail::Call;

  Future<void> all_reduce_into(const Buffer& output, const ConstBuffer& input, const ReduceOp& op,
                               const CallOptions& options) const;
  Future<void> scan_into(const Buffer& output, const ConstBuffer& input, const ReduceOp& op,
                         const CallOptions& options) const;
  Future<void> exclusive_scan_into(const Buffer& output, const ConstBuffer& input,
                                   const ReduceOp& op, const CallOptions& options) const;
  Future<void> send_parts(std::span<const ConstBuffer> parts, int to, Tag tag,
                          const CallOptions& options) const;

  std::shared_ptr<detail::RuntimeState> runtime_;
  std::shared_ptr<const detail::Members> members_;
  std::shared_ptr<const std::string> name_;
  std::uint64_t base_context_ = 0;
  std::uint64_t context_ = 0;
  std::optional<std::uint64_t> key_;
  Timeout timeout_;
  bool is_reproducible_ = false;
};

}  // namespace antiphon
