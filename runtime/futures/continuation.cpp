#include <antiphon/detail/continuation.hpp>
#include <antiphon/future.hpp>
#include <antiphon/when.hpp>

#include "runtime/futures/completion_pool.hpp"
#include "runtime/futures/host.hpp"
#include "runtime/futures/running.hpp"
#include "runtime/futures/waiter.hpp"
#include "runtime/system/insist.hpp"

#include <algorithm>
#include <tuple>
#include <utility>

namespace antiphon::detail {
namespace {

/// Set while this thread hands a task to an executor from inside some unrelated call.
thread_local bool guarding_hand_over = false;
/// Set while it tells listeners, which is always inside some unrelated call.
thread_local bool notifying = false;

}  // namespace

/// A link's place in an executor's queue. An executor that drops it fails the link.
class Continuation::Ticket {
 public:
  explicit Ticket(std::shared_ptr<Continuation> link) noexcept : link_(std::move(link)) {}
  Ticket(const Ticket&) = delete;
  Ticket& operator=(const Ticket&) = delete;

  ~Ticket() {
    if (link_) {
      CompletionPool::of(link_->state().host()).submit([link = link_] {
        link->execute(/*for_executor=*/true, nullptr,
                      std::make_exception_ptr(Error(ErrorCode::broken_promise, "via",
                                                    "the executor dropped the task")));
      });
    }
  }

  void redeem() noexcept {
    const auto link = std::exchange(link_, nullptr);
    if (!link) {
      return;
    }
    if (guarding_hand_over) {
      // The executor ran the task on the spot, which is inside some unrelated call. Ask again
      // from a thread where that does no harm.
      CompletionPool::of(link->state().host()).submit([link] { link->hand_to_executor(true); });
      return;
    }
    const bool before = std::exchange(Running::on_executor, true);
    link->execute(/*for_executor=*/true, nullptr, nullptr);
    Running::on_executor = before;
  }

 private:
  std::shared_ptr<Continuation> link_;
};

std::shared_ptr<Host> first_host(const Continuation::Inputs& inputs) noexcept {
  const auto found =
      std::ranges::find_if(inputs, [](auto& input) { return input->host() != nullptr; });
  return found != inputs.end() ? (*found)->host() : nullptr;
}

void throw_first_cause(const Continuation::Inputs& inputs) {
  if (std::ranges::none_of(inputs, &State::failed)) {
    return;
  }
  for (const auto& input : inputs) {
    input->mark_observed();     // Only one failure is reported, so the others need no warning.
    input->give_back(nullptr);  // The values are dropped, and a message must not be.
  }
  std::exception_ptr cancellation;
  for (const auto& input : inputs) {
    if (const std::exception_ptr& failure = input->exception()) {
      if (Error::from(failure).code() != ErrorCode::cancelled) {
        std::rethrow_exception(failure);
      }
      cancellation = cancellation ? cancellation : failure;
    }
  }
  std::rethrow_exception(cancellation);
}

void notify_all(Listeners listeners) noexcept {
  const bool before = std::exchange(notifying, true);
  for (const auto& listener : listeners) {
    listener->notify();
  }
  listeners.clear();
  notifying = before;
}

void Continuation::start(const Inputs& inputs, Trigger trigger, const Executor& executor) {
  inputs_ = inputs;
  trigger_ = trigger;
  executor_ = executor.reserve();
  missing_ = trigger != Trigger::any || inputs.empty() ? inputs.size() : 1;
  subscribe_to(inputs);
}

void Continuation::subscribe_to(const Inputs& inputs) {
  const auto self = shared_from_this();
  for (const auto& input : inputs) {
    if (!insist([&] { return input->subscribe(self); })) {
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

// A chain that began at a promise belongs to a runtime from its first operation on, so that the
// runtime's shutdown waits for it.
std::shared_ptr<Host> Continuation::present_host() {
  const std::scoped_lock lock(mutex_);
  return state().host() ? state().host() : first_host(inputs_);
}

void Continuation::submit() noexcept {
  CompletionPool::of(present_host())
      .submit([self = shared_from_this()] { self->run(nullptr); }, this);
}

void Continuation::destroy(Continuation* link) noexcept {
  if (notifying) {
    // The link ran so soon that its notifier was left with the last reference.
    const auto host = link->state().host();
    CompletionPool::of(host).submit([link] { delete link; });
  } else {
    delete link;
  }
}

void Continuation::hand_to_executor(bool may_run_inline) noexcept {
  const Executor executor = executor_;
  const auto ticket = insist([this] { return std::make_shared<Ticket>(shared_from_this()); });
  const bool before = std::exchange(guarding_hand_over, !may_run_inline);
  try {
    executor.submit([ticket] { ticket->redeem(); });
  } catch (...) {  // NOLINT(bugprone-empty-catch): the dropped ticket fails the link
  }
  guarding_hand_over = before;
}

void Continuation::run(Waiter* runner) noexcept {
  if (runner != nullptr) {
    const auto host = present_host();
    CompletionPool::of(host).retract(this);
    if (host) {
      host->attend();
    }
  }
  execute(/*for_executor=*/false, runner, nullptr);
}

void Continuation::execute(bool for_executor, Waiter* runner, std::exception_ptr failure) noexcept {
  std::unique_lock lock(mutex_);
  // A task may be left over from an earlier wait of this link, for which it had no executor.
  if (phase_ != Phase::runnable || for_executor != static_cast<bool>(executor_)) {
    lock.unlock();
    if (runner != nullptr) {
      runner->reopen();
    }
    return;
  }
  phase_ = Phase::running;
  Inputs inputs = std::exchange(inputs_, {});
  // A function that will not run must not consume a message.
  const bool skips = !forwarding_ && (failure || cancellation_ == Cancellation::cancel_and_requeue);
  lock.unlock();
  if (trigger_ == Trigger::any) {
    std::ranges::for_each(inputs, [this](auto& input) { input->unsubscribe(*this); });
  } else if (trigger_ == Trigger::value && skips && inputs.front()->give_back(nullptr) &&
             !failure) {
    failure = insist([] {
      return std::make_exception_ptr(
          Error(ErrorCode::cancelled, "then", "was cancelled, and has given its message back"));
    });
  }
  proceed(std::move(inputs), runner, std::move(failure));
}

void Callback::proceed(Inputs inputs, Waiter* runner, std::exception_ptr failure) noexcept {
  std::shared_ptr<State> inner;
  try {
    if (forwards()) {
      adopt(*inputs.front());
    } else if (!failure) {
      const Running running(this, nullptr);
      inner = invoke();
    }
  } catch (...) {
    failure = std::current_exception();
  }
  // What the function owned is gone by the time anybody sees the outcome.
  discard();
  inputs.clear();
  if (runner != nullptr) {
    runner->reopen();
  }
  inner ? forward(inner) : state().settle(std::move(failure));
}

void Continuation::await(const std::shared_ptr<State>& input, const Executor& executor) noexcept {
  auto [inputs, kept, reserved] =
      insist([&] { return std::tuple(Inputs{input}, Inputs{input}, executor.reserve()); });
  const auto self = shared_from_this();
  std::unique_lock lock(mutex_);
  std::swap(inputs_, kept);
  std::swap(executor_, reserved);
  phase_ = Phase::subscribing;
  missing_ = 1;
  const Cancellation cancellation = cancellation_;
  const auto waiter = waiter_;
  lock.unlock();

  // From here on the link may be running again, and `input` and `executor` may be gone.
  subscribe_to(inputs);
  if (waiter) {
    enlist(*inputs.front(), waiter);
  }
  if (cancellation != Cancellation::none) {
    cancel_chain(*inputs.front(), cancellation);
  }
}

bool Continuation::is_cancelled() {
  const std::scoped_lock lock(mutex_);
  return cancellation_ != Cancellation::none;
}

void Continuation::forward(const std::shared_ptr<State>& inner) noexcept {
  // A loop written as recursion would leave one forwarding link for each round. Those that nobody
  // else can see drop out here, so that it runs in constant memory.
  auto target = shared_from_this();
  Cancellation cancellation = Cancellation::none;
  while (auto outer = target->release_sole_forwarder()) {
    std::unique_lock lock(target->mutex_);
    cancellation = std::max(cancellation, target->cancellation_);
    const Inputs skipped = std::exchange(target->inputs_, {});
    lock.unlock();
    target = std::move(outer);
  }

  std::unique_lock lock(target->mutex_);
  target->forwarding_ = true;
  target->cancellation_ = std::max(cancellation, target->cancellation_);
  lock.unlock();
  target->await(inner, {});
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

}  // namespace antiphon::detail
