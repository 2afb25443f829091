#pragma once

#include "python/src/request.hpp"

#include <deque>
#include <list>
#include <map>

namespace antiphon::python {

/// A call of the library whose arguments have been converted.
struct Call {
  /// `function(group, options)` starts the operation and returns its future, whose value `Convert`
  /// turns into a Python object. It may run later, and must hold no Python object.
  template <class Function, class Convert = std::identity>
  Call(Function function, Convert /*convert*/ = {})
    requires std::invocable<Function&, const Group&, const CallOptions&>
      : start([function = std::move(function)](const Group& group, const CallOptions& options) {
          return std::shared_ptr<detail::State>(detail::Access::state(function(group, options)));
        }),
        take(take_value<
             typename std::invoke_result_t<Function&, const Group&, const CallOptions&>::value_type,
             Convert>) {}

  std::function<std::shared_ptr<detail::State>(const Group&, const CallOptions&)> start;
  Take take;
};

/// Starts the calls on one group or key, and defers those whose data is not ready.
///
/// The library runs collectives in order, so each may use the output of an earlier one. But it sees
/// only the copy of an array such as `x.T`. So a collective is deferred until the earlier ones that
/// write its memory are finished, if either has a copy. A send is deferred until they are finished
/// in any case. Collectives keep their order, and so do sends to one rank.
///
/// All of it needs the GIL, and none of it runs Python code.
class Queue : public std::enable_shared_from_this<Queue> {
 public:
  struct Entry {
    std::shared_ptr<Request> request;
    Call call;
    bool is_collective = false;
    std::vector<int> destinations;  ///< Of its sends.
    CallOptions options;
  };

  Queue() = default;
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;
  ~Queue();

  /// The queue of `Group::keyed(key)`. Equal keys give the same one.
  std::shared_ptr<Queue> keyed(std::uint64_t key);

  /// Starts or defers a call. `group_timeout` is the default of `group`, if it is known.
  void submit(const Group& group, std::optional<Timeout> group_timeout, Entry&& entry);

  /// Starts or times out what all queues have deferred. Returns the earliest deadline that is left.
  static TimePoint advance_all();

 private:
  struct Deferred {
    Entry entry;
    Group group;
    std::shared_ptr<Request> writer;  ///< For a send: the last collective that writes its data.
  };

  TimePoint advance();
  void forget_finished_collectives();
  [[nodiscard]] std::shared_ptr<Request> blocker_of_collective(const Request& request);
  [[nodiscard]] std::shared_ptr<Request> last_writer_of(const Request& send) const;
  void start(const Group& group, const Entry& entry);
  void start_deferred(const Deferred& deferred);

  std::deque<std::shared_ptr<Request>> running_collectives_;
  std::deque<Deferred> deferred_collectives_;
  std::list<Deferred> deferred_sends_;
  TimePoint earliest_deadline_ = TimePoint::max();  ///< No deferred call has an earlier one.

  std::shared_ptr<Queue> parent_;
  std::uint64_t key_ = 0;
  std::map<std::uint64_t, Queue*> keyed_;
};

/// What Python holds of a group. All views of one group and key share a queue.
struct QueuedGroup : Group {
  explicit QueuedGroup(const Group& group) : QueuedGroup(group, std::make_shared<Queue>(), {}) {}
  QueuedGroup(const Group& group, std::shared_ptr<Queue> shared, std::optional<Timeout> limit)
      : Group(group), queue(std::move(shared)), timeout(limit) {}

  std::shared_ptr<Queue> queue;
  std::optional<Timeout> timeout;  ///< From `with_timeout`.
};

}  // namespace antiphon::python
