#pragma once

#include "python/src/operation.hpp"

#include <deque>
#include <list>
#include <map>

namespace antiphon::python {

/// A call of the library with its arguments converted: `method(group, options, arguments...)`. It
/// may start later, and must hold no Python object.
struct Call {
  template <class Method, class... Arguments>
    requires std::invocable<Method&, const Group&, const CallOptions&, const Arguments&...>
  explicit Call(Method method, Arguments... arguments)
      : start([method = std::move(method), ... arguments = std::move(arguments)](
                  const Group& group, const CallOptions& given) {
          return AnyFuture(method(group, given, arguments...));
        }) {}

  std::function<AnyFuture(const Group&, const CallOptions&)> start;
  CallOptions options;
};

/// The arguments of a call, while they are being converted.
struct Arguments {
  [[nodiscard]] Buffer array(nb::handle object, Access access, std::string_view name) const {
    return operation.arrays.add(object, access, name);
  }

  const Group& group;
  Operation& operation;
};

/// Whether a call has a place in the order of its group's collectives.
enum class CallKind : bool { other, collective };

/// Starts the calls on one group or key, and defers those whose data is not ready.
///
/// The library runs collectives in order, so each may use the output of an earlier one. But for an
/// array such as `x.T`, the library sees only a copy. So if an earlier collective writes the memory
/// of a later one, and either uses a copy, the later one is deferred until the earlier one has
/// finished. A send of such memory is deferred even without a copy. Collectives keep their order,
/// and so do sends to one rank.
///
/// Every method needs the GIL, and none runs Python code.
class Queue : public std::enable_shared_from_this<Queue> {
 public:
  Queue() = default;
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;
  ~Queue();

  /// The queue of `Group::keyed(key)`. Equal keys give the same queue.
  std::shared_ptr<Queue> keyed(std::uint64_t key);

  /// Starts `call` as `operation`, or defers it.
  void add(const QueuedGroup& group, const OperationPointer& operation, Call&& call);

  /// Starts or times out the deferred calls of all queues. Returns the earliest remaining deadline.
  static TimePoint advance_all();

 private:
  struct Deferred {
    OperationPointer operation;
    Call call;
    Group group;
    OperationPointer writer;  ///< For a send: the last collective that writes its data.
  };

  TimePoint advance();
  void forget_finished_collectives();
  /// The running collective that `collective` must wait for, if any.
  [[nodiscard]] OperationPointer blocker_of(const Operation& collective);
  [[nodiscard]] OperationPointer last_writer_of(const Operation& send) const;
  void start(const Group& group, const OperationPointer& operation, const Call& call);
  void start_deferred(const Deferred& deferred);

  std::deque<OperationPointer> running_collectives_;
  std::deque<Deferred> deferred_collectives_;
  std::list<Deferred> deferred_sends_;
  TimePoint earliest_deadline_ = TimePoint::max();  ///< No deferred call has an earlier deadline.

  std::shared_ptr<Queue> parent_;
  std::uint64_t key_ = 0;
  std::map<std::uint64_t, Queue*> keyed_;
};

/// A group as Python holds it. All views of one group and key share a queue.
struct QueuedGroup : Group {
  QueuedGroup(const Group& group, std::shared_ptr<Queue> shared, std::optional<Timeout> limit)
      : Group(group), queue(std::move(shared)), timeout(limit) {}

  /// Starts the call that `convert` returns. If `convert` throws, the future fails. A collective
  /// then keeps its place in the order, so that it fails on the other ranks too.
  OperationHandle submit(const char* name, CallKind kind, nb::handle call_timeout,
                         const std::function<Call(const Arguments&)>& convert) const;

  std::shared_ptr<Queue> queue;
  std::optional<Timeout> timeout;  ///< Set by `with_timeout`.
};

}  // namespace antiphon::python
