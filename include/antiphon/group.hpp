#pragma once

#include <antiphon/batch.hpp>
#include <antiphon/blocks.hpp>
#include <antiphon/buffer.hpp>
#include <antiphon/detail/owning.hpp>
#include <antiphon/detail/rpc_types.hpp>
#include <antiphon/envelope.hpp>
#include <antiphon/export.hpp>
#include <antiphon/future.hpp>
#include <antiphon/lost_rank.hpp>
#include <antiphon/membership.hpp>
#include <antiphon/message.hpp>
#include <antiphon/message_stream.hpp>
#include <antiphon/options.hpp>
#include <antiphon/parts.hpp>
#include <antiphon/reduce_op.hpp>
#include <antiphon/timer.hpp>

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

struct RegroupResult;

namespace detail {

class Call;
class RuntimeState;
class Members;

template <>
inline constexpr bool is_argument<CallOptions> = true;

/// The input of an out-of-place reduction. Strings are excluded, so that `all_reduce(data, "avg")`
/// does not compile; `ReduceOp::parse` reads such names.
template <class T>
concept ReducedInput =
    std::convertible_to<T, ConstBuffer> && !std::convertible_to<T, std::string_view>;

}  // namespace detail

/// A set of ranks that communicate, like an MPI communicator. A `Group` is a cheap, thread-safe
/// handle, which may outlive its runtime.
///
/// These rules hold for every operation:
/// - The call never blocks. The future reports every failure, including a bad argument.
/// - The caller owns a buffer that it passes by name or as a view, and the operation borrows it
///   until the future completes. Until then, do not free it, change an input or touch an output.
/// - An overload that takes `T&& data` owns that buffer, and returns it as the future's value.
/// - An input is never changed, unless the call is in place. Apart from the in-place form that a
///   call describes, inputs and outputs must not overlap.
/// - After a failure, the contents of the outputs are unspecified.
/// - Every rank number, in arguments and in results, is a rank in this group.
///
/// Collectives match, and run, in the order in which each rank issues them. If a collective is
/// cancelled, times out or differs between ranks, the later collectives of its group or key fail on
/// every rank. A mismatch is reported once all ranks have called, or within 2 s of two different
/// calls being compared. Two pending operations on overlapping buffers are not detected.
class ANTIPHON_API Group {
 public:
  /// For the library; programs get a group from `Runtime::world` or `run_local`.
  explicit Group(std::shared_ptr<detail::RuntimeState> runtime_state) noexcept;
  // No move: a handle is never left empty.
  Group(const Group&) = default;
  Group& operator=(const Group&) = default;
  ~Group() = default;

  [[nodiscard]] int rank() const noexcept;
  [[nodiscard]] int size() const noexcept;

  /// Returns a view of this group, without communication. The view's collectives have an order of
  /// their own, and its messages match only its own receives. Equal keys give the same view.
  [[nodiscard]] Group keyed(std::uint64_t key) const noexcept;
  /// Returns this group with another default timeout. A receive from several senders still has no
  /// default timeout.
  [[nodiscard]] Group with_timeout(Timeout timeout) const noexcept;
  /// Returns this group with a name, which appears in errors, the flight record and the trace. The
  /// name has no effect on matching. Keyed views inherit it, and new groups do not.
  [[nodiscard]] Group with_name(std::string name) const;

  /// Returns this group with reductions that give the same bits on GPUs as on the host. A reduction
  /// that NCCL would round differently is staged through host memory instead, which is slower. It
  /// is enough that one rank asks for this. Keyed views and new groups inherit it.
  [[nodiscard]] Group reproducible() const noexcept;

  /// Returns the number in `other` of this group's `rank`, or nothing if it is no member. Throws
  /// `ErrorCode::invalid_argument` for a rank out of range, or a group of another runtime.
  [[nodiscard]] std::optional<int> translate(int rank, const Group& other) const;

  /// The timer of this group's runtime.
  [[nodiscard]] Timer timer() const noexcept;

  /// @name New groups
  /// Each has its own order of collectives and its own messages, shares the runtime's links, and
  /// inherits this handle's timeout. A group needs no freeing. When a rank drops its last handle of
  /// a group, it discards that group's unreceived messages, and a large send that was waiting for
  /// it fails with `ErrorCode::cancelled`.

  /// A collective. Gives the group of the ranks that passed the same `color`, ordered by `key` and
  /// then by rank.
  Future<Group> split(int color, int key = 0, const CallOptions& options = {}) const;
  /// The same, but a rank without a color gets no group.
  Future<std::optional<Group>> split(std::optional<int> color, int key = 0,
                                     const CallOptions& options = {}) const;
  /// Gives the group of `ranks`, in that order. Only those ranks call it. It is not ordered with
  /// this group's collectives: calls with the same set of ranks match in the order issued. If one
  /// such call times out or is cancelled, the later ones fail too; try again on a keyed view.
  Future<Group> subgroup(const std::vector<int>& ranks, const CallOptions& options = {}) const;
  /// A collective. Gives a new group of the same ranks.
  Future<Group> duplicate(const CallOptions& options = {}) const;

  /// @name Failure
  /// A rank remembers the last 65,536 groups and keys that have failed or been aborted, so that a
  /// late call on one of them fails too. It keeps the error's text for the last 1,024.

  /// Fails the pending and later operations on every member with `ErrorCode::aborted` and `reason`.
  /// On a group, that includes all its keys. On a keyed view, it affects only that key. Returns at
  /// once, and may be called from any thread.
  void abort(std::string_view reason = {}) const;

  /// Stands in for a collective call that this rank cannot make, so that the other ranks fail
  /// instead of waiting. A language binding calls it when it cannot convert an argument. That one
  /// collective fails with `error` on every rank, and the group stays usable.
  Future<void> refuse(const Error& error) const;

  /// @name Changes of membership
  /// These work on a group that has failed or been aborted, and are not ordered with its
  /// collectives.
  ///
  /// Every survivor calls `agree`, `regroup` and `shrink` in the same order, and only on its newest
  /// group. All ranks on which a call succeeds get the same result, even if members are lost
  /// meanwhile. A call needs more than half of the members that are not known to have exited.
  /// Otherwise it fails with `ErrorCode::no_quorum` or `excluded`.
  ///
  /// A call that times out is not withdrawn, and the other ranks may complete with it. So repeat
  /// the same call, or exit. A repeated `agree` keeps its first vote.

  /// Decides whether a step has succeeded on all survivors, and whether they should `regroup`.
  /// Without a failure, it costs about two small all-reduces.
  Future<Decision> agree(bool ok, const CallOptions& options = {}) const;

  /// Gives a new group: the survivors in their old order, followed by the newcomers that are
  /// waiting at any survivor's `Listener`. A member that is lost during the call may still be in
  /// the new group, whose next `agree` then reports that.
  ///
  /// The old group still carries messages, unless it was aborted. Drop it when you can: a rank
  /// keeps its link to a departed newcomer until no group contains that newcomer.
  Future<RegroupResult> regroup(const RegroupOptions& limits = {},
                                const CallOptions& options = {}) const;

  /// A `regroup` that admits nobody.
  Future<Group> shrink(const CallOptions& options = {}) const;

  /// Gives the first lost member that no earlier call on this group or key has reported. It has no
  /// default timeout. It fails with `ErrorCode::peer_left` once no other member remains. The call
  /// connects to every member. A member that shuts down without a failure is not reported.
  Future<LostRank> next_lost_rank(const CallOptions& options = {}) const;

  /// @name Reductions
  /// All follow the pairwise tree over ranks, ((0+1)+(2+3))+..., so equal inputs give equal bits.
  /// On GPUs, see `reproducible`.

  /// Every rank gets the elementwise reduction of all ranks' inputs. In place: the result replaces
  /// `data`, which is the same as passing one buffer as both `output` and `input`.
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

  /// `root` gets the elementwise reduction of all ranks' inputs. On the other ranks, `data` is only
  /// read and `output` is ignored. In place: the result replaces the root's `data`.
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
  /// Rejects `reduce(output, number)`, which lacks a root: the number would convert to the root. An
  /// `int` cannot be rejected, and is the root of the in-place form.
  template <class T>
    requires(std::is_arithmetic_v<T> && !std::same_as<T, int>)
  void reduce(const Buffer& output, T input, const ReduceOp& op = {},
              const CallOptions& options = {}) const = delete;

  /// Rank r's `output` gets the reduction of block r of all ranks' `input`. Every rank passes the
  /// same counts. In place: `output` is this rank's block of `input`.
  Future<void> reduce_scatter(const Buffer& output, const ConstBlocks& input,
                              const ReduceOp& op = {}, const CallOptions& options = {}) const;
  /// In place: the result replaces this rank's block of `data`. The others are unchanged.
  Future<void> reduce_scatter(const Blocks& data, const ReduceOp& op = {},
                              const CallOptions& options = {}) const;
  template <Ownable T>
  Future<T> reduce_scatter(T&& data, const ReduceOp& op = {},
                           const CallOptions& options = {}) const {
    return detail::owning(std::forward<T>(data),
                          [&](T& owned) { return reduce_scatter(owned, op, options); });
  }

  /// Rank r gets the reduction of the inputs of ranks 0 to r. In place: the result replaces `data`.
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

  /// Rank r gets the reduction of the inputs of ranks 0 to r - 1. Rank 0 gets the identity of `op`,
  /// such as 0 for SUM. A custom reduction has no identity, and leaves rank 0's output unchanged.
  /// In place: the result replaces `data`.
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

  /// @name Collectives that only move data

  /// Completes once every rank has called it.
  Future<void> barrier(const CallOptions& options = {}) const;

  /// Replaces every rank's `data` by the `data` of `root`, which is only read. Always in place.
  Future<void> broadcast(const Buffer& data, int root, const CallOptions& options = {}) const;
  template <Ownable T>
  Future<T> broadcast(T&& data, int root, const CallOptions& options = {}) const {
    return detail::owning(std::forward<T>(data),
                          [&](T& owned) { return broadcast(owned, root, options); });
  }

  /// Block r of `output` gets rank r's `input`. Every rank passes the same counts. In place:
  /// `input` is this rank's block of `output`.
  Future<void> all_gather(const Blocks& output, const ConstBuffer& input,
                          const CallOptions& options = {}) const;
  /// In place: rank r's input is block r of `data`, and the call fills the other blocks.
  Future<void> all_gather(const Blocks& data, const CallOptions& options = {}) const;
  template <Ownable T>
  Future<T> all_gather(T&& data, const CallOptions& options = {}) const {
    return detail::owning(std::forward<T>(data),
                          [&](T& owned) { return all_gather(owned, options); });
  }

  /// Block r of the root's `output` gets rank r's `input`. The other ranks do not use `output`, but
  /// if the root passes counts or a list then so must they; `{{}, Counts()}` is enough. In place:
  /// the root's `input` is its own block of `output`.
  Future<void> gather(const Blocks& output, const ConstBuffer& input, int root,
                      const CallOptions& options = {}) const;

  /// Rank r's `output` gets block r of the root's `input`. The other ranks do not use `input`, but
  /// must pass it in the root's form, as in `gather`. In place: the root's `output` is its own
  /// block of `input`.
  Future<void> scatter(const Buffer& output, const ConstBlocks& input, int root,
                       const CallOptions& options = {}) const;

  /// Block r of rank s's `output` gets block s of rank r's `input`, and the two must have the same
  /// count. If any rank passes counts or a list, all ranks must. In place: `output` is `input`.
  Future<void> all_to_all(const Blocks& output, const ConstBlocks& input,
                          const CallOptions& options = {}) const;
  /// In place: block r of `data` is sent to rank r, and replaced by the block from rank r.
  Future<void> all_to_all(const Blocks& data, const CallOptions& options = {}) const {
    return all_to_all(data, data, options);
  }
  template <Ownable T>
  Future<T> all_to_all(T&& data, const CallOptions& options = {}) const {
    return detail::owning(std::forward<T>(data),
                          [&](T& owned) { return all_to_all(owned, options); });
  }

  /// @name Coalesced collectives
  /// Each applies its operation to every buffer of a list, as one collective, with the same results
  /// as separate calls. The buffers are borrowed, and the list is copied. The forms that take
  /// `data` are in place. All buffers of a reduction have the same type.

  Future<void> all_reduce_coalesced(const BufferList& data, const ReduceOp& op = {},
                                    const CallOptions& options = {}) const;
  Future<void> reduce_coalesced(const BufferList& data, int root, const ReduceOp& op = {},
                                const CallOptions& options = {}) const;
  Future<void> broadcast_coalesced(const BufferList& data, int root,
                                   const CallOptions& options = {}) const;
  /// Each output holds `size()` equal blocks. In place: an input is this rank's block of its
  /// output.
  Future<void> all_gather_coalesced(const BufferList& outputs, const ConstBufferList& inputs,
                                    const CallOptions& options = {}) const;
  /// Each input holds `size()` equal blocks. In place: an output is this rank's block of its input.
  Future<void> reduce_scatter_coalesced(const BufferList& outputs, const ConstBufferList& inputs,
                                        const ReduceOp& op = {},
                                        const CallOptions& options = {}) const;

  /// @name Messages
  /// A peer may be `no_rank`. A failed send or receive leaves the group usable.
  ///
  /// Messages from one sender match in the order sent, each with the earliest receive that accepts
  /// it. A message that is put back, as after a cancellation, returns to the front of the queue,
  /// but later messages may already have matched other receives.
  ///
  /// A receive that accepts several senders serves them round-robin. A sender whose backlog is full
  /// of other messages is served only when no other match is waiting. If a sender stalls in the
  /// middle of a large message and another sender is waiting, a receive into host memory switches
  /// to that other sender, and the stalled message can be received later. Such a receive fails once
  /// all its senders have gone.

  /// Sends `data`, which is only read. A small send succeeds when its message has left this
  /// process, and a large send when its message has been received. Messages to one rank match in
  /// the order sent. If the deadline has already passed, nothing is sent. If the send is cancelled
  /// or times out later, the message arrives either whole or not at all. In the second case, a
  /// receive that had already matched the message fails, unless that receive accepts other senders
  /// too.
  Future<void> send(const ConstBuffer& data, int to, Tag tag = {},
                    const CallOptions& options = {}) const {
    return send_parts({&data, 1}, to, tag, options);
  }
  template <Ownable T>
  Future<T> send(T&& data, int to, Tag tag = {}, const CallOptions& options = {}) const {
    return detail::owning(std::forward<T>(data),
                          [&](T& owned) { return send(owned, to, tag, options); });
  }
  /// Sends several parts as one message, for `recv_message`. Each part is borrowed or owned, as
  /// `Parts::add` says.
  Future<void> send(Parts parts, int to, Tag tag = {}, const CallOptions& options = {}) const;

  /// Receives a message into `data`, and gives its source, tag and count. The message must have the
  /// type of `data`, and at most its count; any other matching message is consumed, and fails the
  /// receive. A receive that is cancelled or times out consumes nothing. Only a receive from one
  /// rank has the group's timeout by default. A receive from several ranks keeps waiting if a
  /// message is cut off midway, and that message may have overwritten any part of `data`.
  Future<Status> recv(const Buffer& data, const SourceFilter& from, TagFilter tag = {},
                      const CallOptions& options = {}) const;
  template <Ownable T>
  Future<Received<T>> recv(T&& data, const SourceFilter& from, TagFilter tag = {},
                           const CallOptions& options = {}) const {
    return detail::owning(std::forward<T>(data),
                          [&](T& owned) { return recv(owned, from, tag, options); });
  }

  /// Short for `recv(data, any_source, ...)`. Waiting senders are served round-robin.
  template <class T>
    requires std::convertible_to<T, Buffer> || Ownable<T>
  auto recv_any_source(T&& data, TagFilter tag = {}, const CallOptions& options = {}) const {
    return recv(std::forward<T>(data), any_source, tag, options);
  }

  /// Receives a message of any size, types and number of parts. The `Message` owns the data.
  Future<Message> recv_message(const SourceFilter& from, TagFilter tag = {},
                               const CallOptions& options = {}) const;

  /// Returns a stream of the messages that repeated `recv_message` calls would get. A stop request
  /// on the `stop_token` ends the stream. A timeout applies to each wait for a message, and by
  /// default there is none.
  [[nodiscard]] MessageStream recv_stream(const SourceFilter& from, TagFilter tag = {},
                                          const CallOptions& options = {}) const;

  /// Waits for a matching message, and gives its envelope without consuming it. A receive with that
  /// source and tag then gets the message, unless another receive takes it first.
  Future<Envelope> probe(const SourceFilter& from, TagFilter tag = {},
                         const CallOptions& options = {}) const;

  /// Consumes a matching message without storing it, such as a reply that is no longer wanted, and
  /// gives its envelope. The send succeeds, and a large message's data is not requested. A message
  /// of up to 1 MiB may already be on its way; its data is then dropped.
  Future<Envelope> discard(const SourceFilter& from, TagFilter tag = {},
                           const CallOptions& options = {}) const;

  /// Starts all sends and receives of `batch` together, so that an exchange cannot deadlock. With a
  /// bad argument it starts none. It borrows the buffers, and completes when all operations have
  /// ended, even if one fails. It gives the receives' statuses in order. After a failure it gives
  /// the first error, and has consumed no message. Each operation has the group's timeout by
  /// default, even a receive from several ranks.
  Future<std::vector<Status>> batch_send_recv(const Batch& batch,
                                              const CallOptions& options = {}) const;

  /// @name Requests and replies
  /// These need antiphon/rpc.hpp. None of them is a collective.

  /// Starts a server for the members of this group. A rank can have one server on each group, and
  /// one on each key. Throws `Error`.
  [[nodiscard]] rpc::Server serve(const rpc::ServerOptions& options) const;
  [[nodiscard]] rpc::Server serve() const;
  /// A channel to the server of `rank`, on this group or key. While that rank has no server, calls
  /// wait for one. They have the group's timeout by default. Throws `Error`.
  [[nodiscard]] rpc::Channel channel(int rank) const;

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

/// The result of `Group::regroup`.
struct RegroupResult {
  Group group;
  std::vector<int> left;    ///< The members that were dropped, by their ranks in the old group.
  std::vector<int> joined;  ///< The newcomers, by their ranks in the new group.
  /// For each rank of the new group, its rank in the old group. It is empty for a newcomer.
  std::vector<std::optional<int>> former_ranks;
};

}  // namespace antiphon
