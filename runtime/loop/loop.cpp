#include "runtime/loop/loop.hpp"

#include "runtime/system/out_of_memory.hpp"
#include "runtime/system/thread.hpp"

#include <chrono>

namespace antiphon {
namespace {

/// How often the background thread takes a turn while waits are recent.
constexpr std::chrono::milliseconds tick{1};
/// A waiting thread spins for longer than a sleeping peer takes to wake. Otherwise two ranks that
/// had once slept would go on waking each other for every message.
constexpr std::chrono::microseconds waiter_spin{500};
/// The background thread may share its core with the program's own work.
constexpr std::chrono::microseconds background_spin{50};
/// How many turns a thread takes for the sake of other threads, before it goes on with its own
/// work.
constexpr int max_extra_turns = 2;

/// The operation whose user work this thread runs while it waits, if any.
thread_local const detail::State* awaited_here = nullptr;

}  // namespace

Loop::Loop(std::shared_ptr<const Clock> clock, bool use_mailboxes, bool is_oversubscribed,
           bool is_throttled)
    : clock_(std::move(clock)),
      spin_policy_(is_oversubscribed, is_throttled),
      scheduler_(use_mailboxes) {}

void Loop::attach(std::vector<const Handler<message::Poll>*> poll,
                  const Handler<message::Alarm>& alarm, std::vector<Handler<message::Halt>> halt,
                  std::function<void(UserWork)> submit) {
  submit_ = std::move(submit);
  polled_actors_ = std::move(poll);
  alarm_handler_ = alarm;
  halt_handlers_ = std::move(halt);
}

void Loop::start() {
  background_ = start_thread("antiphon-loop", [this] { run_in_background(); });
}

void Loop::stop(const std::exception_ptr& cause, const std::function<void()>& finish) noexcept {
  is_stopping_.store(true);
  if (background_.joinable()) {
    poller_.wake();
    background_.join();
  }
  while (!try_acquire()) {
    std::this_thread::yield();
  }
  poller_.close();
  {
    const std::scoped_lock lock(posted_mutex_);
    is_closed_ = true;
  }
  halt(cause);
  run_messages();
  deliver_posted();
  turn();
  halt_handlers_.clear();
  guarded(finish);
  dispatch_user_work();
  submit_ = nullptr;
  notify_listeners(std::exchange(published_, nullptr));
}

void Loop::finish_post(const detail::State* awaited) noexcept {
  run_messages();
  turn();
  dispatch_user_work(awaited != nullptr ? awaited : awaited_here);
  release();
  after_release();
}

[[gnu::hot, gnu::flatten]] std::shared_ptr<detail::State> Loop::finish_post_operation(
    Completion& outcome) noexcept {
  run_messages();
  const bool needs_turn = first_completion_ != &outcome || turn_is_busy_ || !user_work_.empty();
  if (needs_turn) {
    poll_actors(/*is_before_sleep=*/false);
  }
  std::shared_ptr<detail::State> state;
  if (first_completion_ == &outcome && outcome.next == nullptr && !outcome.is_guarded()) {
    first_completion_ = nullptr;
    last_completion_ = &first_completion_;
    state = std::move(outcome.state);
    state->settle_unshared(std::move(outcome.failure));
  } else {
    state = outcome.state;
  }
  end_turn();
  dispatch_user_work(state.get());
  release();
  if (needs_turn || has_posted_.load(std::memory_order_relaxed)) {
    after_release();
  }
  return state;
}

void Loop::release() noexcept {
  Completion* const published = std::exchange(published_, nullptr);
  is_held_.store(false, std::memory_order_release);
  if (published != nullptr) {
    notify_listeners(published);
  }
}

// A thread that posts marks `has_posted_` and then looks for a sleeper; the background thread marks
// `is_asleep_` and then looks for posts. So one of the two sees the other.
void Loop::after_release() noexcept {
  for (int turns = 0; turns < max_extra_turns && has_posted_.load() && try_turn(); ++turns) {
  }
  wake_background();
}

bool Loop::post_for_holder(const std::function<void()>& add) noexcept {
  const std::scoped_lock lock(posted_mutex_);
  if (is_closed_) {
    return false;
  }
  has_posted_.store(true);
  try {
    add();
    return true;
  } catch (const std::bad_alloc&) {
    has_lost_a_message_ = true;
    return false;
  }
}

bool Loop::post_and_wait(const std::function<void()>& send_message) {
  while (!try_acquire()) {
    if (is_stopped()) {
      return false;
    }
    std::this_thread::yield();
  }
  turn();
  guarded(send_message);
  run_messages();
  release();
  after_release();
  return true;
}

void Loop::deliver_posted() noexcept {
  std::unique_lock lock(posted_mutex_);
  has_posted_.store(false);
  const auto posted = std::exchange(posted_, {});
  const bool is_alarm_due = std::exchange(is_alarm_due_, false);
  const bool has_lost_a_message = std::exchange(has_lost_a_message_, false);
  lock.unlock();

  if (has_lost_a_message) {
    halt(out_of_memory_error());
    run_messages();
  }
  for (const auto& send_message : posted) {
    guarded(send_message);
    run_messages();
  }
  if (is_alarm_due) {
    alarm_.store(TimePoint::max());  // The handler sets the next.
    guarded([this] { scheduler_.send(alarm_handler_, [] { return message::Alarm{}; }); });
    run_messages();
  }
}

void Loop::halt(const std::exception_ptr& cause) noexcept {
  for (const Handler<message::Halt>& handler : halt_handlers_) {
    alignas(message::Halt) std::array<std::byte, sizeof(message::Halt)> storage{};
    try {
      handler.call(*handler.actor, new (storage.data()) message::Halt{cause});
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch)
      // Without a goodbye, the peers notice the missing heartbeats or the end of the process.
    }
  }
}

void Loop::run_messages() noexcept {
  while (!guarded([this] { scheduler_.run(handled_); })) {
  }
}

void Loop::poll_actors(bool is_before_sleep) noexcept {
  if (has_posted_.load(std::memory_order_relaxed)) {
    deliver_posted();
  }
  for (const Handler<message::Poll>* const actor : polled_actors_) {
    if (actor->is_requested) {
      guarded([&] {
        scheduler_.send(*actor, [=] { return message::Poll{{}, is_before_sleep}; });
        actor->is_requested = false;
        --handled_;  // A poll alone is no progress.
      });
      run_messages();
    }
  }
  is_busy_.store(std::exchange(turn_is_busy_, false), std::memory_order_relaxed);
}

bool Loop::end_turn() noexcept {
  if (first_completion_ != nullptr) {
    publish_completions();
  }
  return std::exchange(handled_, 0) != 0;
}

bool Loop::try_turn(const detail::State* awaited, UserWork* own_work) noexcept {
  if (!try_acquire()) {
    return false;
  }
  const bool made_progress = turn() || !user_work_.empty();
  dispatch_user_work(awaited, own_work);
  release();
  return made_progress;
}

void Loop::dispatch_each(const detail::State* awaited, UserWork* own_work) noexcept {
  bool has_halted = false;
  for (auto& entry : user_work_) {
    if (entry.first != awaited) {
      has_halted |= !guarded([&] { submit_(std::exchange(entry.second, nullptr)); });
    } else if (own_work != nullptr && !*own_work) {
      *own_work = std::exchange(entry.second, nullptr);
    }
  }
  std::erase_if(user_work_, [](const auto& entry) { return !entry.second; });
  if (has_halted) {
    run_messages();
  }
}

void Loop::publish_completions() noexcept {
  waiters_.note_completion();
  Completion** last_published = &published_;
  while (*last_published != nullptr) {
    last_published = &(*last_published)->next;
  }
  last_completion_ = &first_completion_;
  for (Completion* next = std::exchange(first_completion_, nullptr); next != nullptr;) {
    Completion& completion = *next;
    next = std::exchange(completion.next, nullptr);
    if (completion.release()) {
      completion.has_listeners = completion.state->publish(std::move(completion.failure));
      *std::exchange(last_published, &completion.next) = &completion;
    }
  }
}

void Loop::notify_listeners(Completion* first) noexcept {
  for (Completion* next = first; next != nullptr;) {
    Completion& completion = *next;
    next = completion.next;
    const std::shared_ptr<detail::State> state = std::move(completion.state);
    if (completion.has_listeners) {
      state->notify_listeners();
    }
  }
}

void Loop::wake_background() noexcept {
  if (is_asleep_.load() && is_asleep_.exchange(false)) {
    poller_.wake();
  }
}

void Loop::poll() {
  if (try_turn()) {
    after_release();
  }
}

bool Loop::step() {
  check_alarm();
  return try_turn();
}

[[gnu::hot, gnu::flatten]] void Loop::drive(const std::atomic<bool>& done, TimePoint deadline,
                                            const detail::State* awaited) {
  while (const UserWork work = drive_until_user_work(done, deadline, awaited)) {
    const detail::State* const outer = std::exchange(awaited_here, awaited);
    work();
    awaited_here = outer;
  }
}

// It takes at least one turn, since an operation that has just completed may have left user work.
Loop::UserWork Loop::drive_until_user_work(const std::atomic<bool>& done, TimePoint deadline,
                                           const detail::State* awaited) {
  waiters_.begin_wait();
  Spinner spinner(spin_policy_, waiter_spin, deadline);
  UserWork work;
  for (bool goes_on = true; goes_on;) {
    const bool made_progress = try_turn(awaited, &work);
    goes_on = !work && !done.load(std::memory_order_acquire) && spinner.after_turn(made_progress);
  }
  const bool stays_awake = work || done.load(std::memory_order_acquire);
  waiters_.end_wait(stays_awake);
  if (stays_awake) {
    wake_background();
  } else {
    poller_.wake();  // Also from a tick, since the caller is about to sleep.
  }
  return work;
}

void Loop::check_alarm() noexcept {
  if (clock_->now() >= alarm_.load()) {
    post_for_holder([this] { is_alarm_due_ = true; });
  }
}

// Not zero, so that the background thread lets a holder on the same core deliver the alarm.
Duration Loop::until_alarm() const noexcept {
  return std::max<Duration>(alarm_.load() - clock_->now(), background_spin);
}

void Loop::run_in_background() {
  while (!is_stopping_.load()) {
    try {
      check_alarm();
      const bool has_recent_waiter = waiters_.is_waiting() || waiters_.take_recent_wait();
      spin_in_background(/*only_while_busy=*/has_recent_waiter);
      if (has_recent_waiter || waiters_.is_waiting()) {
        poller_.wait(std::min<Duration>(tick, until_alarm()));
      } else {
        sleep();
      }
    } catch (...) {
      post_and_wait([this] { halt(std::current_exception()); });
      poll();
    }
  }
}

void Loop::spin_in_background(bool only_while_busy) {
  // Never for long, since only the poller hears that a peer has died, and an alarm may be due.
  const TimePoint end = TimePoint::clock::now() + std::min<Duration>(10 * tick, until_alarm());
  Spinner spinner(spin_policy_, background_spin, end);
  bool may_yield = true;
  for (int turns = 1; !waiters_.is_waiting(); ++turns) {
    const bool made_progress = try_turn();
    // A flood of messages is left to the thread that is receiving them.
    // If another thread holds the loop, a transfer is left to it too: it may share this core.
    const bool must_keep_polling =
        is_busy_.load(std::memory_order_relaxed) && !is_held_.load(std::memory_order_relaxed);
    if (only_while_busy && (!made_progress || turns > max_extra_turns) && !must_keep_polling) {
      return;
    }
    if (!spinner.after_turn(made_progress)) {
      return;
    }
    // During a transfer, a thread of the program may need this core to reach its next wait. If it
    // keeps the core without waiting, it is computing, and gets no more yields (`antiphon-bench
    // --scenarios latency_under_load,busy_core`).
    if (may_yield && made_progress && must_keep_polling && !waiters_.is_waiter_asleep()) {
      may_yield = timed_yield() < slow_yield || waiters_.has_recent_wait();
    }
  }
}

void Loop::sleep() {
  is_asleep_.store(true);
  Duration limit = tick;
  if (try_acquire()) {
    sleep_limit_ = Duration::max();
    limit = turn(/*is_before_sleep=*/true) || !user_work_.empty() ? Duration() : sleep_limit_;
    release();
  }
  poller_.wait(has_posted_.load() ? Duration() : std::min(limit, until_alarm()));
  is_asleep_.store(false);
}

}  // namespace antiphon
