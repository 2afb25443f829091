#include <antiphon/detail/continuation.hpp>
#include <antiphon/future.hpp>
#include <antiphon/when.hpp>

#include "runtime/futures/completion_pool.hpp"
#include "runtime/futures/host.hpp"
#include "runtime/futures/this_thread.hpp"
#include "runtime/futures/waiter.hpp"
#include "runtime/system/out_of_memory.hpp"

#include <algorithm>
#include <utility>

namespace antiphon::detail {
namespace {

/// True while this thread submits a task to an executor from inside an unrelated call.
thread_local bool must_not_run_inline = false;

}  // namespace

/// A continuation in an executor's queue. If the executor drops this task, the continuation fails.
class Continuation::ExecutorTask {
 public:
  explicit ExecutorTask(std::shared_ptr<Continuation> continuation) noexcept
      : continuation_(std::move(continuation)) {}
  ExecutorTask(const ExecutorTask&) = delete;
  ExecutorTask& operator=(const ExecutorTask&) = delete;
  ~ExecutorTask() {
    if (continuation_) {
      continuation_->return_from_executor(
          make_failure(ErrorCode::broken_promise, "via", "the executor dropped the task"));
    }
  }

  void run() noexcept {
    const auto continuation = std::exchange(continuation_, nullptr);
    if (continuation && must_not_run_inline) {
      continuation->return_from_executor(nullptr);
    } else if (continuation) {
      const FlagScope on_executor(is_on_executor, true);
      continuation->execute(Lock(continuation->mutex_), nullptr);
    }
  }

 private:
  std::shared_ptr<Continuation> continuation_;
};

// Waiting for the inputs.

Continuation::Continuation(State* output) noexcept : output_(*output) {
  output_.producer_ = this;
  single_input_.owner = this;
}

void Continuation::start(const Inputs& inputs, Trigger trigger, const Executor& executor) {
  if (inputs.size() == 1) {
    inputs_ = {&single_input_, 1};
  } else {
    several_inputs_ = std::vector<Input>(inputs.size());
    inputs_ = several_inputs_;
  }
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    inputs_[index].owner = this;
    inputs_[index].state = inputs[index];
  }
  trigger_ = trigger;
  executor_ = executor;
  executor_work_ = executor.make_work_guard();
  subscribe_to_inputs();
}

void Continuation::await(std::shared_ptr<State> input, const Executor& executor) noexcept {
  RunningContinuation::end_users_code(*this);
  const auto self = shared_from_this();
  const auto awaited = input;
  Executor next_executor = executor;
  std::shared_ptr<void> work;
  std::exception_ptr failure;
  try {
    work = executor.make_work_guard();
  } catch (...) {
    failure = std::current_exception();
  }

  // The values that are replaced here are destroyed outside the lock.
  Lock lock(mutex_);
  const auto earlier_input = std::exchange(single_input_.state, std::move(input));
  std::swap(executor_, next_executor);
  executor_work_ = std::move(work);
  executor_failure_ = std::move(failure);
  inputs_ = {&single_input_, 1};
  phase_ = Phase::subscribing;
  const Cancellation cancellation = cancellation_;
  const auto waiter = waiter_;
  lock.unlock();

  subscribe_to_inputs();  // From here on, another thread may be running this continuation.
  if (waiter) {
    waiter->attach_upstream(awaited);
  }
  if (cancellation != Cancellation::none) {
    cancel_upstream(awaited, cancellation);
  }
}

void Continuation::subscribe_to_inputs() noexcept {
  missing_inputs_ = trigger_ == Trigger::any && !inputs_.empty() ? 1 : inputs_.size();
  const auto self = shared_from_this();
  for (Input& input : inputs_) {
    if (!input.state->subscribe({self, &input})) {
      input.notify();
    }
  }
  // It must not run any earlier, since running unsubscribes from the losers of `Trigger::any`.
  Lock lock(mutex_);
  phase_ = Phase::waiting;
  schedule_if_ready(std::move(lock));
}

void Continuation::Input::notify() noexcept {
  Lock lock(owner->mutex_);
  if (owner->missing_inputs_ > 0) {
    --owner->missing_inputs_;
    owner->schedule_if_ready(std::move(lock));
  }
}

// Choosing a thread.

void Continuation::schedule_if_ready(Lock lock) noexcept {
  if (phase_ != Phase::waiting || missing_inputs_ > 0) {
    return;
  }
  if (executor_ && !executor_failure_) {
    submit_to_executor(std::move(lock), /*may_run_inline=*/false);
    return;
  }
  phase_ = Phase::runnable;
  if (const auto waiter = executor_ ? nullptr : waiter_) {
    lock.unlock();
    if (waiter->offer(shared_from_this())) {
      return;
    }
    lock.lock();
  }
  submit_to_pool(std::move(lock));
}

// A chain that began at a promise belongs to a runtime from its first operation on, so that the
// runtime's shutdown waits for the chain.
std::shared_ptr<Host> Continuation::current_host() const noexcept {
  const auto input = std::ranges::find_if(
      inputs_, [](const Input& each) { return each.state->host() != nullptr; });
  return output_.host() || input == inputs_.end() ? output_.host() : input->state->host();
}

void Continuation::submit_to_pool(Lock /*lock*/) noexcept {
  if (phase_ == Phase::runnable && pool_ == nullptr) {
    pool_ = &CompletionPool::of(current_host()).submit(shared_from_this());
  }
}

void Continuation::submit_to_executor(Lock lock, bool may_run_inline) noexcept {
  phase_ = Phase::on_executor;
  const Executor executor = executor_;
  lock.unlock();
  const FlagScope inline_guard(must_not_run_inline, !may_run_inline);
  std::shared_ptr<ExecutorTask> task;
  try {
    task = std::make_shared<ExecutorTask>(shared_from_this());
    executor.submit([task] { task->run(); });
  } catch (...) {
    if (!task) {  // Otherwise the task's destructor fails the continuation.
      return_from_executor(out_of_memory_error());
    }
  }
}

// A completion thread then fails the continuation. Without a `failure`, the executor has tried to
// run it inline, and the completion thread submits it again from where that does no harm.
void Continuation::return_from_executor(std::exception_ptr failure) noexcept {
  Lock lock(mutex_);
  executor_failure_ = std::move(failure);
  phase_ = Phase::runnable;
  submit_to_pool(std::move(lock));
}

// Running.

void Continuation::run() noexcept {
  Lock lock(mutex_);
  pool_ = nullptr;
  if (phase_ == Phase::deleted) {
    lock.unlock();
    delete this;
  } else if (phase_ == Phase::runnable && executor_ && !executor_failure_) {
    submit_to_executor(std::move(lock), /*may_run_inline=*/true);
  } else if (phase_ == Phase::runnable) {
    execute(std::move(lock), nullptr);
  }
}

void Continuation::run_on(Waiter& waiter) noexcept {
  Lock lock(mutex_);
  if (phase_ != Phase::runnable || executor_) {  // A completion thread was quicker.
    lock.unlock();
    waiter.accept_next();
    return;
  }
  if (pool_ != nullptr && pool_->remove(*this)) {
    pool_ = nullptr;
  }
  execute(std::move(lock), &waiter);
}

void Continuation::execute(Lock lock, Waiter* waiter) noexcept {
  phase_ = Phase::running;
  const auto waiters_host = waiter != nullptr ? current_host() : nullptr;
  const std::span<Input> inputs = std::exchange(inputs_, {});
  const auto work = std::move(executor_work_);
  std::exception_ptr failure = std::exchange(executor_failure_, nullptr);
  // A function that will not run must not consume a message.
  const bool requeues = trigger_ == Trigger::value && !is_forwarding_ &&
                        (failure || cancellation_ == Cancellation::cancel_and_requeue);
  lock.unlock();

  if (waiters_host) {
    waiters_host->note_active_waiter();
  }
  const RunningContinuation running(*this, waiter);
  auto first_input = inputs.empty() ? nullptr : inputs.front().state;
  for (Input& input : inputs) {
    if (trigger_ == Trigger::any) {
      input.state->unsubscribe(input);
    }
    input.state.reset();
  }
  if (requeues && first_input->requeue_message(nullptr) && !failure) {
    failure = make_failure(ErrorCode::cancelled, "then",
                           "was cancelled, and its message can be received again");
  }
  proceed(std::move(first_input), std::move(failure));
}

void Continuation::complete(std::exception_ptr failure) noexcept {
  RunningContinuation::end_users_code(*this);
  output_.settle(std::move(failure));
}

void Continuation::forward(std::shared_ptr<State> inner) noexcept {
  RunningContinuation::end_users_code(*this);
  // A loop that is written as recursion would leave one forwarding continuation for each round.
  // Those whose result nobody else can see are skipped, so that the loop takes constant memory.
  auto target = shared_from_this();
  Cancellation cancellation = Cancellation::none;
  while (auto outer = target->detach_sole_forwarder()) {
    Lock lock(target->mutex_);
    cancellation = std::max(cancellation, target->cancellation_);
    target->inputs_ = {};
    const auto skipped = std::move(target->single_input_.state);
    lock.unlock();
    target = std::move(outer);
  }

  Lock lock(target->mutex_);
  target->is_forwarding_ = true;
  target->cancellation_ = std::max(cancellation, target->cancellation_);
  lock.unlock();
  target->await(std::move(inner), {});
}

// A forwarding continuation has consumed the only future of its input. If it is also the only
// listener, nothing else can ever ask for that input's result.
std::shared_ptr<Continuation> Continuation::detach_sole_forwarder() noexcept {
  const std::scoped_lock lock(output_.listeners_mutex_);
  auto* const input = dynamic_cast<Input*>(output_.listeners_.only_element());
  if (input == nullptr) {
    return nullptr;
  }
  Continuation& outer = *input->owner;
  const std::scoped_lock outer_lock(outer.mutex_);
  if (!outer.is_forwarding_ || outer.phase_ != Phase::waiting) {
    return nullptr;
  }
  return {output_.listeners_.remove(*input), &outer};
}

void Continuation::destroy(Continuation* continuation) noexcept {
  if (!is_notifying_listeners) {
    delete continuation;
    return;
  }
  // The continuation ran so soon that the notifying thread was left with the last reference.
  continuation->phase_ = Phase::deleted;
  const auto host = continuation->output_.host();
  CompletionPool::of(host).submit(unowned(*continuation));
}

// Cancelling.

bool Continuation::is_cancelled() {
  const std::scoped_lock lock(mutex_);
  return cancellation_ != Cancellation::none;
}

void Continuation::cancel_upstream(const std::shared_ptr<State>& target, Cancellation kind) {
  // The continuations whose inputs are still to be visited. The stack is linked through them, so
  // that cancelling needs no memory.
  std::shared_ptr<Continuation> stack;
  const auto visit = [&stack](const std::shared_ptr<State>& state, Cancellation wanted) {
    if (state->ready()) {
      return;
    }
    if (state->producer_ == nullptr) {
      state->interrupt(state);
      return;
    }
    // The mark applies to the futures that it awaits later, and prevents a second visit.
    Continuation& producer = *state->producer_;
    const std::scoped_lock lock(producer.mutex_);
    if (producer.cancellation_ < wanted) {
      producer.cancellation_ = wanted;
      if (!std::exchange(producer.is_on_cancel_stack_, true)) {
        producer.next_on_cancel_stack_ = std::exchange(stack, producer.shared_from_this());
      }
    }
  };

  visit(target, kind);
  while (const auto top = std::exchange(stack, nullptr)) {
    Lock lock(top->mutex_);
    stack = std::move(top->next_on_cancel_stack_);
    top->is_on_cancel_stack_ = false;
    const Cancellation wanted = top->cancellation_;
    // The inputs can change while the lock is released. `await` cancels any new input.
    for (auto left = top->inputs_.size(); left > 0 && left <= top->inputs_.size(); --left) {
      auto input = top->inputs_[left - 1].state;
      lock.unlock();
      visit(input, wanted);
      input.reset();
      lock.lock();
    }
  }
}

// For the templates of future.hpp and when.hpp.

std::shared_ptr<Host> first_host(const Continuation::Inputs& inputs) noexcept {
  const auto found =
      std::ranges::find_if(inputs, [](auto& input) { return input->host() != nullptr; });
  return found != inputs.end() ? (*found)->host() : nullptr;
}

void throw_first_failure(const Continuation::Inputs& inputs) {
  if (std::ranges::none_of(inputs, &State::failed)) {
    return;
  }
  for (const auto& input : inputs) {
    input->mark_observed();  // Only one failure is reported, so the others need no warning.
    input->requeue_message(nullptr);  // The values are dropped, but a message must not be lost.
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

}  // namespace antiphon::detail
