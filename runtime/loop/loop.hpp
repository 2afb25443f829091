#pragma once

#include <antiphon/detail/state.hpp>

#include "runtime/loop/clock.hpp"
#include "runtime/loop/poller.hpp"
#include "runtime/loop/scheduler.hpp"
#include "runtime/system/insist.hpp"

#include <atomic>
#include <cstdint>
#include <memory>
#include <thread>

namespace antiphon {

/// Runs one rank's actors and polls its links, on whichever thread holds it.
///
/// Whoever posts takes it for a few turns, and whoever waits, until the wait is over. A background
/// thread covers the rest: it looks in every tick while waits are recent, and otherwise sleeps
/// until a post or a peer wakes it. So steady traffic makes no system call and switches no thread.
///
/// Nothing is ever left unnoticed because whoever lets go of the loop, or goes to sleep, says so
/// first and then looks again; and whoever brings work adds it first and then looks for sleepers.
class Loop {
 public:
  /// What the loop polls.
  class Source {
   public:
    virtual ~Source() = default;
    /// Mails the actors that have something to do, and returns whether there were any.
    virtual bool poll() = 0;
    /// Whether a transfer is under way, which will soon need another poll.
    [[nodiscard]] virtual bool busy() const noexcept = 0;
    /// Asks peers to wake the poller. Returns how long it may sleep even so.
    virtual Duration prepare_to_sleep() noexcept = 0;
    /// Takes that request back. Called without the loop.
    virtual void wake_up() noexcept = 0;
    /// The time given to `set_alarm` has come. Called without the loop.
    virtual void on_alarm() = 0;
    /// The exception being handled has interrupted the loop's work, which cannot be resumed.
    virtual void break_down() noexcept = 0;
  };

  /// `is_oversubscribed` says that ranks outnumber cores, so that spinning would delay the awaited
  /// peer.
  Loop(std::shared_ptr<const Clock> clock, bool is_oversubscribed);

  [[nodiscard]] const Clock& clock() const noexcept { return *clock_; }
  [[nodiscard]] Scheduler& scheduler() noexcept { return scheduler_; }
  [[nodiscard]] Poller& poller() noexcept { return poller_; }

  void attach(Source& source) noexcept { source_ = &source; }
  /// Starts the background thread. A simulation does without, and calls `step`.
  void start();
  /// Joins the background thread and takes the loop for good.
  void stop() noexcept;

  /// Has `send()` mail an actor, now or soon, and takes a few turns if the loop is free.
  template <class Send>
  void post(Send send) {
    if (try_acquire()) {
      const Hold hold(*this);
      scheduler_.deliver_mail();  // This thread's earlier calls may be among it.
      send();
      turn();
    } else {
      scheduler_.leave_mail(insist([&] { return Scheduler::Send(std::move(send)); }));
    }
    follow_up();
  }

  /// Calls `act` in place of an actor, if the loop is free and no actor has mail that it could
  /// overtake. Returns false if it has not, or `act` has returned false. The caller must then
  /// `post`.
  template <class Act>
  bool cut_in(Act act) {
    if (!try_acquire()) {
      return false;
    }
    bool done = false;
    {
      const Hold hold(*this);
      done = !scheduler_.has_local_work() && !scheduler_.has_remote_work() && act();
    }
    if (scheduler_.has_remote_work()) {
      follow_up();
    }
    return done;
  }

  /// Waits for the loop, and calls `look` while it holds it.
  template <class Look>
  void inspect(Look look) {
    while (!try_acquire()) {
      std::this_thread::yield();
    }
    {
      const Hold hold(*this);
      turn();  // This thread's earlier calls may be among the mail.
      look();
    }
    follow_up();
  }

  /// Takes turns until `done` or `deadline`, or until the loop has been idle for a while.
  void drive(const std::atomic<bool>& done, TimePoint deadline);
  /// Counts as a wait that has just been served.
  void attend() noexcept { waited_.store(true, std::memory_order_relaxed); }
  /// Takes one turn if the loop is free.
  void poll();
  /// Does once what the background thread does. Returns whether there was anything to do.
  bool step();

  /// Makes `state` ready. Its listeners hear of it once the loop has been let go. For the holder.
  void complete(const std::shared_ptr<detail::State>& state, std::exception_ptr failure) noexcept;
  /// Tells the listeners now. For the thread that called `stop`.
  void notify_listeners() noexcept;

  /// Has `Source::on_alarm` called at `time`, unless it is due sooner. For the holder.
  void set_alarm(TimePoint time) noexcept;
  [[nodiscard]] TimePoint alarm() const noexcept { return alarm_.load(); }

 private:
  /// Lets go of the loop, which the caller has just acquired.
  class Hold {
   public:
    explicit Hold(Loop& loop) noexcept : loop_(loop) {}
    Hold(const Hold&) = delete;
    Hold& operator=(const Hold&) = delete;
    ~Hold() { loop_.release(); }

   private:
    Loop& loop_;
  };

  bool try_acquire() noexcept {
    return !held_.load(std::memory_order_relaxed) && !held_.exchange(true);
  }
  void release() noexcept;
  bool turn() noexcept;
  bool try_turn();
  void follow_up();
  void rouse() noexcept;

  void run_in_background();
  void work_unattended(bool only_while_busy);
  void sleep();
  bool ring_alarm();
  [[nodiscard]] Duration until_alarm() const noexcept;

  const std::shared_ptr<const Clock> clock_;
  const bool is_oversubscribed_;
  Scheduler scheduler_;
  Poller poller_;
  Source* source_ = nullptr;
  std::vector<std::shared_ptr<detail::State>> listeners_;

  std::atomic<bool> held_ = false;
  std::atomic<bool> unfinished_ = false;  ///< The last turn left actors with mail.
  std::atomic<bool> busy_ = false;        ///< `Source::busy`, as of the last turn.
  std::atomic<int> waiters_ = 0;          ///< Threads in `drive`.
  std::atomic<bool> waited_ = false;      ///< Somebody has been in `drive` since the last tick.
  std::atomic<bool> asleep_ = false;
  std::atomic<bool> stopping_ = false;
  std::atomic<TimePoint> alarm_ = TimePoint::max();
  std::thread background_;
};

}  // namespace antiphon
