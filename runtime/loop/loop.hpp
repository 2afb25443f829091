#pragma once

#include "runtime/loop/clock.hpp"
#include "runtime/loop/completion.hpp"
#include "runtime/loop/loop_messages.hpp"
#include "runtime/loop/poller.hpp"
#include "runtime/loop/scheduler.hpp"
#include "runtime/loop/spinner.hpp"
#include "runtime/loop/waiter_activity.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <thread>
#include <utility>
#include <vector>

namespace antiphon {

/// Runs one rank's actors, on whichever thread holds it.
///
/// A *turn* delivers the waiting messages. Then it sends `Poll` to each actor that has asked for
/// it, and delivers all messages that follow from that. Last it completes futures. So when a future
/// completes, no message is left that points to its buffers.
///
/// A thread that posts a message takes one turn, and a thread that waits for a future takes turns
/// until the future is ready. A background thread covers the rest. It takes a turn every
/// millisecond while waits are recent, and otherwise sleeps until a post or a peer wakes it. So
/// steady traffic makes no system call and switches no thread.
class Loop {
 public:
  /// Runs or destroys a user's function.
  using UserWork = std::function<void()>;

  Loop(std::shared_ptr<const Clock> clock, bool use_mailboxes, bool is_oversubscribed,
       bool is_throttled);

  [[nodiscard]] const Clock& clock() const noexcept { return *clock_; }
  [[nodiscard]] bool is_oversubscribed() const noexcept { return spin_policy_.is_oversubscribed(); }
  void set_oversubscribed(bool is_so) noexcept { spin_policy_.set_oversubscribed(is_so); }
  [[nodiscard]] Poller& poller() noexcept { return poller_; }
  [[nodiscard]] WaiterActivity& waiters() noexcept { return waiters_; }

  // For the runtime.

  /// Names the receivers of the loop's own messages. Actors are polled in the order given.
  /// `submit` runs user work on another thread.
  void attach(std::vector<const Handler<message::Poll>*> poll, const Handler<message::Alarm>& alarm,
              std::vector<Handler<message::Halt>> halt, std::function<void(UserWork)> submit);
  /// Starts the background thread. A simulation calls `step` instead.
  void start();
  /// Joins the background thread, takes the loop for good, and halts the actors. Then it calls
  /// `finish`, which may `send` and `run_messages`. Later posts fail.
  void stop(const std::exception_ptr& cause, const std::function<void()>& finish) noexcept;

  // For any thread.

  /// Calls `send_message` and takes a turn, if the loop is free. Otherwise the holder calls it, so
  /// only the holder ever calls CAF, whose locks ThreadSanitizer cannot see. Returns false if the
  /// loop has stopped, or there is no memory; the rank halts then.
  ///
  /// The turn leaves the user work of the operation `awaited`, if any, for the wait that follows.
  template <class SendMessage>
  bool post(SendMessage send_message, const detail::State* awaited = nullptr) noexcept {
    if (!try_acquire()) [[unlikely]] {
      const auto add = [&] { posted_.emplace_back(std::move(send_message)); };
      const bool is_sent = post_for_holder(std::ref(add));
      after_release();
      return is_sent;
    }
    if (has_posted_.load(std::memory_order_relaxed)) {
      deliver_posted();  // This thread's earlier messages may be among them.
    }
    const bool is_sent = guarded(send_message);
    finish_post(awaited);
    return is_sent;
  }
  /// Like `post`, for a message that starts an operation. `state` is the only reference to its
  /// future, and `outcome` gets a reference too.
  ///
  /// If the operation ends within this call, no other thread can see its future. It then usually
  /// completes without an atomic instruction. If the message alone ends it, no actor is polled
  /// either.
  template <class SendMessage>
  bool post_operation(SendMessage send_message, Completion& outcome,
                      std::shared_ptr<detail::State>& state) noexcept {
    if (has_posted_.load(std::memory_order_relaxed) || !try_acquire()) [[unlikely]] {
      outcome.state = state;
      return post(std::move(send_message), state.get());
    }
    outcome.state = std::move(state);
    const bool is_sent = guarded(send_message);
    state = finish_post_operation(outcome);
    return is_sent;
  }
  /// Like `post`, but waits for the loop, so the message has been handled on return. Returns false
  /// if the loop has stopped.
  bool post_and_wait(const std::function<void()>& send_message);

  /// Takes turns until `done` or `deadline`, or until the loop has been idle for a while.
  /// Between turns, it runs the user work of the operation `awaited`, which may be null.
  void drive(const std::atomic<bool>& done, TimePoint deadline, const detail::State* awaited);
  /// Takes one turn if the loop is free.
  void poll();
  /// Does once what the background thread does. Returns whether there was anything to do.
  bool step();
  [[nodiscard]] TimePoint alarm() const noexcept { return alarm_.load(); }
  [[nodiscard]] bool is_stopped() const noexcept { return is_stopping_.load(); }
  /// Whether the background thread is asleep, or about to be.
  [[nodiscard]] bool is_asleep() const noexcept { return is_asleep_.load(); }

  // For the holder of the loop.

  [[nodiscard]] Scheduler& scheduler() noexcept { return scheduler_; }
  /// Delivers messages until none is left. Not for a handler.
  void run_messages() noexcept;
  /// Completes the future at the end of this turn. Its listeners are told once the loop is free.
  void complete(Completion& completion) noexcept {
    *std::exchange(last_completion_, &completion.next) = &completion;
  }
  /// Has `Alarm` sent at `time`, unless it is due sooner.
  void set_alarm(TimePoint time) noexcept {
    if (time < alarm_.load(std::memory_order_relaxed)) {
      alarm_.store(time);
    }
  }

  // For a handler.

  /// Runs work that may block, such as a user's function, off the loop. `work` must keep
  /// `operation` alive. A thread that waits for `operation` runs the work itself. The call that
  /// starts `operation` leaves the work for the wait that usually follows. Any other turn submits
  /// it to another thread.
  void run_off_loop(const detail::State* operation, UserWork work) {
    user_work_.emplace_back(operation, std::move(work));
  }
  /// The handler of a `Poll` has done some work, though it may have sent no message.
  void note_progress() noexcept { ++handled_; }
  /// The actor will soon need another poll, so the background thread should not pause.
  void note_busy() noexcept { turn_is_busy_ = true; }
  void limit_sleep(Duration limit) noexcept { sleep_limit_ = std::min(sleep_limit_, limit); }

 private:
  bool try_acquire() noexcept {
    return !is_held_.load(std::memory_order_relaxed) && !is_held_.exchange(true);
  }
  void finish_post(const detail::State* awaited) noexcept;
  /// Returns the caller's reference to the future.
  std::shared_ptr<detail::State> finish_post_operation(Completion& outcome) noexcept;
  void release() noexcept;
  [[gnu::noinline]] void after_release() noexcept;
  bool post_for_holder(const std::function<void()>& add) noexcept;
  [[gnu::noinline]] void deliver_posted() noexcept;

  /// Halts the rank and returns false if `action` throws.
  template <class Action>
  bool guarded(Action&& action) noexcept {
    try {
      std::forward<Action>(action)();
      return true;
    } catch (...) {
      halt(std::current_exception());
      return false;
    }
  }
  [[gnu::cold, gnu::noinline]] void halt(const std::exception_ptr& cause) noexcept;

  /// Returns whether there was anything to do.
  bool turn(bool is_before_sleep = false) noexcept {
    poll_actors(is_before_sleep);
    return end_turn();
  }
  void poll_actors(bool is_before_sleep) noexcept;
  bool end_turn() noexcept;
  /// Takes a turn if the loop is free. User work of `awaited` is moved to `own_work`.
  bool try_turn(const detail::State* awaited = nullptr, UserWork* own_work = nullptr) noexcept;
  /// Submits all user work but that of `awaited`. If `own_work` is given, it gets the first of
  /// that.
  void dispatch_user_work(const detail::State* awaited = nullptr,
                          UserWork* own_work = nullptr) noexcept {
    if (!user_work_.empty()) [[unlikely]] {
      dispatch_each(awaited, own_work);
    }
  }
  [[gnu::noinline]] void dispatch_each(const detail::State* awaited, UserWork* own_work) noexcept;
  /// `drive`, until `awaited` has user work, which it returns.
  UserWork drive_until_user_work(const std::atomic<bool>& done, TimePoint deadline,
                                 const detail::State* awaited);
  void publish_completions() noexcept;
  static void notify_listeners(Completion* first) noexcept;

  void wake_background() noexcept;
  void run_in_background();
  void spin_in_background(bool only_while_busy);
  void sleep();
  void check_alarm() noexcept;
  [[nodiscard]] Duration until_alarm() const noexcept;

  const std::shared_ptr<const Clock> clock_;
  SpinPolicy spin_policy_;
  Poller poller_;

  // The holder's.
  Scheduler scheduler_;
  Handler<message::Alarm> alarm_handler_;
  std::vector<Handler<message::Halt>> halt_handlers_;
  std::vector<const Handler<message::Poll>*> polled_actors_;
  std::vector<std::pair<const detail::State*, UserWork>> user_work_;  ///< From `run_off_loop`.
  std::function<void(UserWork)> submit_;
  std::size_t handled_ = 0;  ///< Messages of this turn, other than `Poll`.
  bool turn_is_busy_ = false;
  Duration sleep_limit_{};
  Completion* first_completion_ = nullptr;
  Completion** last_completion_ = &first_completion_;
  Completion* published_ = nullptr;  ///< Their listeners have yet to be told.

  // What other threads have left for the holder.
  std::mutex posted_mutex_;
  std::vector<std::function<void()>> posted_;  ///< At most one for each call of the program's.
  bool is_closed_ = false;
  bool is_alarm_due_ = false;
  bool has_lost_a_message_ = false;
  std::atomic<bool> has_posted_ = false;

  std::atomic<bool> is_held_ = false;
  std::atomic<bool> is_busy_ = false;  ///< `note_busy` was called in the last turn.
  WaiterActivity waiters_;
  std::atomic<bool> is_asleep_ = false;
  std::atomic<bool> is_stopping_ = false;
  std::atomic<TimePoint> alarm_ = TimePoint::max();
  std::thread background_;
};

}  // namespace antiphon
