#include "runtime/loop/loop.hpp"

#include "runtime/system/thread.hpp"

#include <algorithm>
#include <iterator>
#include <utility>

namespace antiphon {
namespace {

using namespace std::chrono_literals;

/// How often the background thread looks in while waits are recent.
constexpr Duration tick = 1ms;
/// A waiter spins for longer than a sleeping peer takes to wake. If it did not, two ranks that had
/// once fallen asleep would go on waking each other for every message.
constexpr Duration waiter_spin = 500us;
/// The background thread may share its core with the program's own work.
constexpr Duration background_spin = 50us;
/// Longer than the gap between two chunks, so that a transfer in full flow never yields.
constexpr Duration spin_before_yielding = 20us;
/// The turns that a post takes at most, beyond its first.
constexpr int turns_after_post = 2;

/// Paces a polling loop, and measures how long it has found nothing.
class Spinner {
 public:
  Spinner(Duration limit, TimePoint deadline, bool is_oversubscribed) noexcept
      : limit_(limit), deadline_(deadline), is_oversubscribed_(is_oversubscribed) {}

  /// Returns whether to go on.
  bool after_turn(bool progress) noexcept {
    if (progress) {
      idle_turns_ = 0;
      idle_ = {};
      return deadline_ == TimePoint::max() || TimePoint::clock::now() < deadline_;
    }
    const bool yielding = is_oversubscribed_ || idle_ > spin_before_yielding;
    yielding ? std::this_thread::yield() : pause();
    // Reading the clock costs as much as a turn, and most waits are over before it matters.
    if (++idle_turns_ % turns_per_reading != 0) {
      return true;
    }
    const TimePoint now = TimePoint::clock::now();
    if (idle_turns_ == turns_per_reading) {
      idle_since_ = now;
    }
    idle_ = now - idle_since_;
    return idle_ < limit_ && now < deadline_;
  }

 private:
  static constexpr unsigned turns_per_reading = 16;

  static void pause() noexcept {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
  }

  Duration limit_;
  TimePoint deadline_;
  bool is_oversubscribed_;
  unsigned idle_turns_ = 0;
  TimePoint idle_since_;
  Duration idle_{};
};

}  // namespace

Loop::Loop(std::shared_ptr<const Clock> clock, bool is_oversubscribed)
    : clock_(std::move(clock)), is_oversubscribed_(is_oversubscribed) {
  keep_memory_in_reserve();
}

void Loop::start() {
  background_ = start_thread("antiphon-loop", [this] { run_in_background(); });
}

void Loop::stop() noexcept {
  stopping_.store(true);
  if (background_.joinable()) {
    poller_.wake();
    background_.join();
  }
  while (!try_acquire()) {
    std::this_thread::yield();
  }
  poller_.close();
}

void Loop::release() noexcept {
  if (listeners_.empty()) {
    held_.store(false);
    return;
  }
  auto listeners = std::exchange(listeners_, {});
  held_.store(false);
  std::ranges::for_each(listeners, &detail::State::notify_listeners);
}

void Loop::complete(const std::shared_ptr<detail::State>& state,
                    std::exception_ptr failure) noexcept {
  if (state->publish(std::move(failure))) {
    insist([&] { listeners_.push_back(state); });
  }
}

void Loop::notify_listeners() noexcept {
  std::ranges::for_each(std::exchange(listeners_, {}), &detail::State::notify_listeners);
}

bool Loop::turn() noexcept {
  bool progress = false;
  try {
    progress = scheduler_.run();
    if (source_->poll()) {
      scheduler_.run();
      progress = true;
    }
  } catch (...) {
    source_->break_down();
  }
  unfinished_.store(scheduler_.has_local_work(), std::memory_order_relaxed);
  busy_.store(source_->busy(), std::memory_order_relaxed);
  return progress;
}

bool Loop::try_turn() {
  if (!try_acquire()) {
    return false;
  }
  const Hold hold(*this);
  return turn();
}

void Loop::follow_up() {
  const auto has_mail = [this] {
    return unfinished_.load(std::memory_order_relaxed) || scheduler_.has_remote_work();
  };
  for (int turns = 0; turns < turns_after_post && has_mail() && try_turn(); ++turns) {
  }
  rouse();
}

void Loop::rouse() noexcept {
  if (asleep_.load() && asleep_.exchange(false)) {
    poller_.wake();
  }
}

void Loop::poll() {
  if (try_turn()) {
    follow_up();
  }
}

bool Loop::step() {
  const bool rang = ring_alarm();
  return try_turn() || rang;
}

void Loop::drive(const std::atomic<bool>& done, TimePoint deadline) {
  waiters_.fetch_add(1, std::memory_order_relaxed);
  Spinner spinner(waiter_spin, deadline, is_oversubscribed_);
  while (!done.load(std::memory_order_acquire)) {
    const bool progress = try_turn();
    if (done.load(std::memory_order_acquire) || !spinner.after_turn(progress)) {
      break;
    }
  }
  const bool served = done.load(std::memory_order_acquire);
  waited_.store(served, std::memory_order_relaxed);
  waiters_.fetch_sub(1);
  if (served) {
    rouse();
  } else {
    poller_.wake();  // From its tick too: the caller is about to sleep.
  }
}

void Loop::set_alarm(TimePoint time) noexcept {
  TimePoint present = alarm_.load(std::memory_order_relaxed);
  while (time < present && !alarm_.compare_exchange_weak(present, time)) {
  }
}

bool Loop::ring_alarm() {
  if (clock_->now() < alarm_.load()) {
    return false;
  }
  alarm_.store(TimePoint::max());  // Whoever answers the alarm sets the next.
  source_->on_alarm();
  keep_memory_in_reserve();
  return true;
}

Duration Loop::until_alarm() const noexcept { return alarm_.load() - clock_->now(); }

void Loop::run_in_background() {
  while (!stopping_.load()) {
    try {
      ring_alarm();
      const bool attended = waiters_.load() > 0 || waited_.exchange(false);
      work_unattended(/*only_while_busy=*/attended);
      if (attended || waiters_.load() > 0) {
        poller_.wait(std::min(tick, until_alarm()));
      } else {
        sleep();
      }
    } catch (...) {
      inspect([this] { source_->break_down(); });
    }
  }
}

void Loop::work_unattended(bool only_while_busy) {
  // Never for long at a stretch, since only the poller hears that a peer has died.
  Spinner spinner(background_spin, TimePoint::clock::now() + (10 * tick), is_oversubscribed_);
  for (int turns = 1; waiters_.load(std::memory_order_relaxed) == 0; ++turns) {
    const bool progress = try_turn();
    // A flood of messages is left to the thread that is receiving them.
    if (only_while_busy && (!progress || turns > turns_after_post) &&
        !busy_.load(std::memory_order_relaxed)) {
      return;
    }
    if (!spinner.after_turn(progress)) {
      return;
    }
  }
}

void Loop::sleep() {
  asleep_.store(true);
  Duration nap = tick;
  if (try_acquire()) {
    const Hold hold(*this);
    nap = source_->prepare_to_sleep();
    if (turn()) {
      nap = {};
    }
  }
  poller_.wait(scheduler_.has_remote_work() ? Duration() : std::min(nap, until_alarm()));
  asleep_.store(false);
  source_->wake_up();
}

}  // namespace antiphon
