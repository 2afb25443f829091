#include <antiphon/detail/continuation.hpp>
#include <antiphon/future.hpp>

#include "runtime/completion_pool.hpp"
#include "runtime/host.hpp"
#include "runtime/waiter.hpp"

#include <algorithm>
#include <unordered_set>
#include <utility>

namespace antiphon::detail {
namespace {

constexpr const char* waits_for_itself =
    "a continuation is waiting for a future that cannot complete until it returns";
constexpr const char* blocks_its_executor =
    "a continuation that runs on an executor may block on operations, but not on a Promise or on "
    "a continuation with an executor, which might need this very thread; return the future instead";

/// The hand-over to an executor that this thread is in the middle of, if that is one during
/// which no continuation may run.
thread_local const void* guarded_hand_over = nullptr;

/// The innermost link whose function this thread is in.
thread_local Continuation* running_link = nullptr;

class Running {
 public:
  explicit Running(Continuation* link) noexcept : outer_(std::exchange(running_link, link)) {}
  Running(const Running&) = delete;
  Running& operator=(const Running&) = delete;
  ~Running() { running_link = outer_; }

 private:
  Continuation* outer_;
};

/// Guards each link's `blocked_on_`, so that of the waits in a cycle the last sees all the others.
std::mutex blocking_mutex;

/// Calls `visit(state, upstream)` for `target`, and then for each state that a call adds to
/// `upstream`, unless it is ready.
template <class Visit>
void walk_upstream(State& target, Visit visit) {
  Continuation::Inputs upstream;
  if (!target.ready()) {
    visit(target, upstream);
  }
  while (!upstream.empty()) {
    const auto next = std::move(upstream.back());
    upstream.pop_back();
    if (!next->ready()) {
      visit(*next, upstream);
    }
  }
}

}  // namespace

/// A link's place in an executor's queue. An executor that drops it fails the link.
class Continuation::Ticket {
 public:
  explicit Ticket(std::shared_ptr<Continuation> link) noexcept : link_(std::move(link)) {}
  Ticket(const Ticket&) = delete;
  Ticket& operator=(const Ticket&) = delete;

  ~Ticket() {
    if (link_) {
      CompletionPool::of(link_->state()).submit([link = link_] {
        link->execute(nullptr, std::make_exception_ptr(Error(ErrorCode::broken_promise, "via",
                                                             "the executor dropped the task")));
      });
    }
  }

  void redeem() noexcept {
    const auto link = std::exchange(link_, nullptr);
    if (!link) {
      return;
    }
    if (guarded_hand_over == this) {
      // The executor ran the task on the spot, which is inside some unrelated call. Ask again
      // from a thread where that does no harm.
      CompletionPool::of(link->state()).submit([link] { link->hand_to_executor(true); });
      return;
    }
    const bool before = std::exchange(Waiter::on_executor, true);
    link->execute(nullptr, nullptr);
    Waiter::on_executor = before;
  }

 private:
  std::shared_ptr<Continuation> link_;
};

std::shared_ptr<Host> first_host(const Continuation::Inputs& inputs) noexcept {
  const auto found =
      std::ranges::find_if(inputs, [](auto& input) { return input->host() != nullptr; });
  return found != inputs.end() ? (*found)->host() : nullptr;
}

void Continuation::start(const Inputs& inputs, Trigger trigger, Executor executor) {
  inputs_ = inputs;
  trigger_ = trigger;
  executor_ = std::move(executor);
  missing_ = trigger == Trigger::all || inputs.empty() ? inputs.size() : 1;
  subscribe_to(inputs);
}

void Continuation::subscribe_to(const Inputs& inputs) {
  const auto self = shared_from_this();
  for (const auto& input : inputs) {
    if (!input->subscribe(self)) {
      notify();
    }
  }
  // Only now may it run: running unsubscribes from the losers of a race.
  std::unique_lock lock(mutex_);
  phase_ = Phase::waiting;
  dispatch_if_ready(std::move(lock));
}

void Continuation::notify() noexcept {
  std::unique_lock lock(mutex_);
  if (missing_ > 0) {
    --missing_;
    dispatch_if_ready(std::move(lock));
  }
}

void Continuation::dispatch_if_ready(std::unique_lock<std::mutex> lock) noexcept {
  if (phase_ != Phase::waiting || missing_ > 0) {
    return;
  }
  phase_ = Phase::runnable;
  const auto waiter = waiter_;
  const bool has_executor = static_cast<bool>(executor_);
  lock.unlock();
  if (has_executor) {
    hand_to_executor(false);
  } else if (!waiter || !waiter->offer(shared_from_this())) {
    submit();
  }
}

void Continuation::submit() noexcept {
  CompletionPool::of(state()).submit([self = shared_from_this()] { self->run(nullptr); });
}

void Continuation::hand_to_executor(bool may_run_inline) noexcept {
  const Executor executor = executor_;
  const auto ticket = std::make_shared<Ticket>(shared_from_this());
  const void* before = std::exchange(guarded_hand_over, may_run_inline ? nullptr : ticket.get());
  try {
    executor.submit([ticket] { ticket->redeem(); });
  } catch (...) {  // NOLINT(bugprone-empty-catch): the dropped ticket fails the link
  }
  guarded_hand_over = before;
}

void Continuation::run(Waiter* runner) noexcept { execute(runner, nullptr); }

void Continuation::execute(Waiter* runner, std::exception_ptr failure) noexcept {
  std::unique_lock lock(mutex_);
  const bool ours = phase_ == Phase::runnable;
  Inputs inputs;
  if (ours) {
    phase_ = Phase::running;

    inputs = std::exchange(inputs_, {});
  }
  lock.unlock();

  std::shared_ptr<State> inner;
  if (ours) {
    if (trigger_ == Trigger::any) {
      std::ranges::for_each(inputs, [this](auto& input) { input->unsubscribe(*this); });
    }
    try {
      if (forwarding_) {
        adopt(*inputs.front());
      } else if (!failure) {
        const Running running(this);
        inner = invoke();
      }
    } catch (...) {
      failure = std::current_exception();
    }
    // What the function owned is gone by the time anybody sees the outcome.
    discard();
    inputs.clear();
  }
  if (runner != nullptr) {
    runner->reopen();
  }
  if (inner) {
    forward(inner);
  } else if (ours) {
    state().settle(std::move(failure));
  }
}

void Continuation::forward(const std::shared_ptr<State>& inner) {
  // A loop written as recursion would leave one forwarding link for each round. Those that nobody
  // else can see drop out here, so that it runs in constant memory.
  auto target = shared_from_this();
  bool cancelled = false;
  while (auto outer = target->release_sole_forwarder()) {
    std::unique_lock lock(target->mutex_);
    cancelled = cancelled || target->cancelled_;
    const Inputs skipped = std::exchange(target->inputs_, {});
    lock.unlock();
    target = std::move(outer);
  }

  const Inputs inputs{inner};
  std::unique_lock lock(target->mutex_);
  const Inputs skipped = std::exchange(target->inputs_, inputs);
  const Executor used = std::exchange(target->executor_, {});
  target->forwarding_ = true;
  target->phase_ = Phase::subscribing;
  target->missing_ = 1;
  cancelled = target->cancelled_ = cancelled || target->cancelled_;
  const auto waiter = target->waiter_;
  lock.unlock();

  target->subscribe_to(inputs);
  if (waiter) {
    enlist(*inner, waiter);
  }
  if (cancelled) {
    inner->cancel();
  }
}

// A forwarding link consumed the only future of its input. If it is the only listener too, then
// nothing else can ever ask for that input's outcome.
std::shared_ptr<Continuation> Continuation::release_sole_forwarder() {
  State& own = state();
  const std::scoped_lock lock(own.mutex_);
  if (own.listeners_.size() != 1) {
    return nullptr;
  }
  auto outer = std::dynamic_pointer_cast<Continuation>(own.listeners_.front());
  if (!outer || !outer->is_forwarding()) {
    return nullptr;
  }
  own.listeners_.clear();
  return outer;
}

bool Continuation::is_forwarding() {
  const std::scoped_lock lock(mutex_);
  return forwarding_ && phase_ == Phase::waiting;
}

void Continuation::enlist(State& target, const std::shared_ptr<Waiter>& waiter) {
  walk_upstream(target, [&](State& state, Inputs& upstream) {
    if (Continuation* link = state.producer()) {
      link->enlist_one(waiter, upstream);
    } else if (state.host()) {
      waiter->follow(state.host());
    } else if (waiter->blocks_executor()) {
      waiter->refuse(blocks_its_executor);
    }
  });
}

void Continuation::enlist_one(const std::shared_ptr<Waiter>& waiter, Inputs& upstream) {
  std::unique_lock lock(mutex_);
  if (waiter_ == waiter) {
    return;
  }
  const auto earlier = std::exchange(waiter_, waiter);
  // The waiter of a race stays out of its runners: a slow loser would keep it from the winner.
  if (trigger_ == Trigger::all || waiter->blocks_executor()) {
    upstream.insert(upstream.end(), inputs_.begin(), inputs_.end());
  }

  const bool needs_executor = executor_ && phase_ != Phase::running;
  const bool runnable = phase_ == Phase::runnable;
  lock.unlock();

  if (needs_executor && waiter->blocks_executor()) {
    waiter->refuse(blocks_its_executor);
  } else if (runnable && !needs_executor) {
    waiter->offer(shared_from_this());  // It is queued elsewhere too; the first to come runs it.
  }
}

Continuation::Blocking::Blocking(State& awaited) : link_(running_link) {
  if (link_ != nullptr) {
    const std::scoped_lock lock(blocking_mutex);
    if (depends_on(awaited, *link_)) {
      throw Error(ErrorCode::deadlock, "Future::wait", waits_for_itself);
    }
    link_->blocked_on_ = &awaited;
  }
}

Continuation::Blocking::~Blocking() {
  if (link_ != nullptr) {
    const std::scoped_lock lock(blocking_mutex);
    link_->blocked_on_ = nullptr;
  }
}

bool Continuation::depends_on(State& target, const Continuation& link) {
  std::unordered_set<std::shared_ptr<Continuation>> seen;
  walk_upstream(target, [&seen](State& state, Inputs& upstream) {
    Continuation* const producer = state.producer();
    if (producer == nullptr || !seen.insert(producer->shared_from_this()).second) {
      return;
    }
    const std::scoped_lock lock(producer->mutex_);
    if (producer->trigger_ == Trigger::all) {  // A race can end without any given runner.
      upstream.insert(upstream.end(), producer->inputs_.begin(), producer->inputs_.end());
    }
    if (producer->blocked_on_ != nullptr) {
      // It lives for as long as that wait, which cannot end while `blocking_mutex` is held.
      upstream.emplace_back(std::shared_ptr<void>(), producer->blocked_on_);
    }
  });
  return std::ranges::any_of(seen, [&link](const auto& other) { return other.get() == &link; });
}

void Continuation::cancel_chain(State& target) {
  walk_upstream(target, [](State& state, Inputs& upstream) {
    if (Continuation* link = state.producer()) {
      const std::scoped_lock lock(link->mutex_);
      link->cancelled_ = true;  // For a future that its function has yet to return.
      upstream.insert(upstream.end(), link->inputs_.begin(), link->inputs_.end());
    } else {
      state.interrupt();
    }
  });
}

}  // namespace antiphon::detail
