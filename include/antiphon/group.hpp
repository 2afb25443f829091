#pragma once

#include <antiphon/buffer.hpp>
#include <antiphon/envelope.hpp>
#include <antiphon/export.hpp>
#include <antiphon/future.hpp>
#include <antiphon/message.hpp>
#include <antiphon/options.hpp>
#include <antiphon/parts.hpp>
#include <antiphon/reduce_op.hpp>

#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

namespace antiphon {

namespace detail {

class Call;
class Engine;

template <>
inline constexpr bool is_argument<CallOptions> = true;

/// Starts an operation on `data`, which it keeps until the operation has completed.
template <class T, class Start>
auto owning(T data, Start start) {
  auto owned = std::make_unique<T>(std::move(data));
  auto done = start(*owned);
  if constexpr (std::same_as<decltype(done), Future<Status>>) {
    return done.then([owned = std::move(owned)](Status status) {
      return Received<T>{status, std::move(*owned)};
    });
  } else {
    return done.then([owned = std::move(owned)] { return std::move(*owned); });
  }
}

}  // namespace detail

/// A set of ranks that communicate: a cheap, thread-safe handle, which may outlive its runtime.
///
/// Operations never block, and report every failure through their future, bad arguments too.
/// A named buffer is borrowed until the future completes; one that is moved in is owned by the
/// operation, and comes back in the future. After a failure, outputs are unspecified.
///
/// Collectives match, and run, in the order in which each rank issues them. One that is cancelled,
/// times out or differs between ranks fails the later ones of its group or key, on every rank.
class ANTIPHON_API Group {
 public:
  /// For the library; programs get a group from `Runtime::world` or `run_local`.
  explicit Group(std::shared_ptr<detail::Engine> engine) noexcept;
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

  /// Replaces `data` by the reduction of all ranks' `data`, with the same bits on each.
  Future<void> all_reduce(const Buffer& data, const ReduceOp& op = {},
                          const CallOptions& options = {}) const {
    return all_reduce_into(data, data, op, options);
  }
  template <Ownable T>
  Future<T> all_reduce(T&& data, const ReduceOp& op = {}, const CallOptions& options = {}) const {
    return detail::owning(std::forward<T>(data),
                          [&](T& owned) { return all_reduce(owned, op, options); });
  }
  /// Out of place. `output` and `input` are the same buffer, or do not overlap.
  template <std::convertible_to<ConstBuffer> Input>
    requires(!std::convertible_to<Input, std::string_view>)  // For "avg", see ReduceOp::parse.
  Future<void> all_reduce(const Buffer& output, Input&& input, const ReduceOp& op = {},
                          const CallOptions& options = {}) const {
    return all_reduce_into(output, std::forward<Input>(input), op, options);
  }

  /// Replaces `data` by `root`'s.
  Future<void> broadcast(const Buffer& data, int root, const CallOptions& options = {}) const;
  template <Ownable T>
  Future<T> broadcast(T&& data, int root, const CallOptions& options = {}) const {
    return detail::owning(std::forward<T>(data),
                          [&](T& owned) { return broadcast(owned, root, options); });
  }

  /// Completes once every rank has called it.
  Future<void> barrier(const CallOptions& options = {}) const;

  /// Completes when `data` is free again. A small message is then on its way; a large one has been
  /// received. Messages to one rank match in the order sent. One that is cancelled or times out
  /// may still arrive, but only whole, and fails a receive that had already matched it.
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
  /// Only a receive from one rank has the group's timeout by default.
  Future<Status> recv(const Buffer& data, SourceFilter from, TagFilter tag = {},
                      const CallOptions& options = {}) const;
  template <Ownable T>
  Future<Received<T>> recv(T&& data, SourceFilter from, TagFilter tag = {},
                           const CallOptions& options = {}) const {
    return detail::owning(std::forward<T>(data),
                          [&](T& owned) { return recv(owned, std::move(from), tag, options); });
  }

  /// `recv(data, any_source, ...)`. Senders with a message waiting take turns.
  template <class T>
    requires std::convertible_to<T, Buffer> || Ownable<T>
  auto recv_any_source(T&& data, TagFilter tag = {}, const CallOptions& options = {}) const {
    return recv(std::forward<T>(data), any_source, tag, options);
  }

  /// Receives a message of any size, types and number of parts.
  Future<Message> recv_message(SourceFilter from, TagFilter tag = {},
                               const CallOptions& options = {}) const;

 private:
  friend detail::Call;

  Future<void> all_reduce_into(const Buffer& output, const ConstBuffer& input, const ReduceOp& op,
                               const CallOptions& options) const;
  Future<void> send_parts(std::span<const ConstBuffer> parts, int to, Tag tag,
                          const CallOptions& options) const;

  std::shared_ptr<detail::Engine> engine_;
  std::uint64_t context_ = 0;
  std::optional<std::uint64_t> key_;
  Timeout timeout_;
};

}  // namespace antiphon
