#include "python/src/operation.hpp"

#include <antiphon/cuda.hpp>

#include "python/src/dispatcher.hpp"
#include "python/src/queue.hpp"

#include <algorithm>
#include <bit>
#include <thread>

namespace antiphon::python {
namespace {

struct Registry {
  std::vector<Operation*> all;  ///< For the warnings at exit.
  std::vector<OperationPointer> watched;
  /// The program's daemon threads, once the exit has begun. The exit can stop such a thread between
  /// a call and its wait, so the failures of its further calls cause no warning.
  std::vector<std::uint64_t> exiting_threads;
};

/// Never destroyed, since that would need the GIL.
Registry& registry() {
  static auto& instance = *new Registry;
  return instance;
}

}  // namespace

Error current_failure(const char* operation) {
  try {
    throw;
  } catch (const Error& error) {
    return {error.code(), operation, error.reason()};
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) {
      throw;
    }
    return {ErrorCode::invalid_argument, operation, describe(error.value())};
  } catch (const std::bad_alloc&) {
    return {ErrorCode::resource_exhausted, operation, "there is no memory to copy its arguments"};
  } catch (const std::exception& error) {
    return {ErrorCode::invalid_argument, operation, error.what()};
  }
}

AnyFuture AnyFuture::failed(const Error& error, const detail::State* other) {
  auto result = std::make_shared<detail::ValueState<void>>(other ? other->host() : nullptr);
  result->settle(std::make_exception_ptr(error));
  return detail::Access::make(std::move(result));
}

Operation::Operation()
    : is_failure_seen(std::ranges::any_of(
          registry().exiting_threads,
          [](std::uint64_t thread) { return thread == PyThread_get_thread_ident(); })),
      registry_index(registry().all.size()) {
  registry().all.push_back(this);
}

Operation::~Operation() {
  std::vector<Operation*>& all = registry().all;
  all.back()->registry_index = registry_index;
  all[registry_index] = all.back();
  all.pop_back();
}

bool Operation::finish() noexcept {
  if (is_finished || !state || !state->ready()) {
    return is_finished;
  }
  is_finished = true;
  requeues_message = requeues_message && state->requeue_message(nullptr);
  if (!state->exception() && !requeues_message) {
    arrays.copy_back();
  }
  if (deferred_completion) {
    deferred_completion->settle(nullptr);
  }
  return true;
}

void Operation::fail(const Error& error) {
  attach(failed(error, deferred_completion.get()));
  finish();
}

// The library logs the failure of a state that is destroyed unread. `state` has been read, so the
// failure is put into a new state.
void Operation::report_unseen_failure() {
  if (finish() && state->exception() && !std::exchange(is_failure_seen, true)) {
    detail::ValueState<void>(state->host()).settle(state->exception());
  }
}

void Operation::watch() {
  if (!is_finished && !std::exchange(is_watched, true)) {
    registry().watched.push_back(shared_from_this());
    post_after(*state);
  }
}

bool Operation::any_watched() noexcept { return !registry().watched.empty(); }

void Operation::finish_watched() noexcept {
  // The handle releases the arrays, so destroying an operation here runs no Python code.
  std::erase_if(registry().watched, [](const auto& operation) { return operation->finish(); });
}

OperationHandle::OperationHandle(AnyFuture future, nb::handle owner)
    : operation_(std::make_shared<Operation>()) {
  operation_->attach(std::move(future));
  if (owner.is_valid()) {
    operation_->arrays.keep_alive(owner);
  }
}

OperationHandle::~OperationHandle() {
  if (!operation_) {
    return;
  }
  // Nobody can get the message any more, unless it goes into an array that is still expected.
  if (std::exchange(was_wait_abandoned_, false) ||
      (!operation_->is_batch_with_receives && operation_->arrays.empty())) {
    abandon_receive();
  }
  if (operation_->finish()) {
    operation_->report_unseen_failure();
    operation_->arrays.release();
    return;
  }
  try {
    // The task has a plain pointer, since only a thread with the GIL may destroy a handle.
    auto* const orphan = new OperationHandle(std::move(*this));
    post_after(orphan->completion(), [orphan] {
      delete orphan;
      return nb::tuple();
    });
  } catch (const std::bad_alloc&) {
    std::construct_at(&operation_);  // Leaks the operation, whose arrays are still in use.
  }
}

detail::State& OperationHandle::completion() const noexcept {
  return *(operation_->deferred_completion ? operation_->deferred_completion : operation_->state);
}

bool OperationHandle::is_receive() const noexcept {
  return operation_->is_batch_with_receives ||
         (operation_->state && operation_->state->is_receive());
}

bool OperationHandle::poll() {
  const bool is_ready = (operation_->state ? *operation_->state : completion()).poll();
  Queue::advance_all();
  if (!is_ready) {
    return false;
  }
  operation_->finish();
  // To requeue a message, the library reads it from the receive's array.
  if (is_seen_ || !has_message()) {
    operation_->arrays.release();
  }
  return true;
}

bool OperationHandle::done() {
  if (!poll()) {
    return false;
  }
  is_seen_ = true;
  operation_->arrays.release();
  return true;
}

bool OperationHandle::wait(nb::handle timeout) {
  const Timeout limit = timeout_of(timeout).value_or(no_timeout);
  detail::State& state = completion();
  if (state.ready()) {
    state.wait();  // It returns at once, but tells the runtime that this thread drives the loop.
  } else {
    const bool runs_continuations = operation_->has_short_continuations;
    was_wait_abandoned_ = true;  // It has an effect only if the program never sees the completion.
    wait_interruptibly(limit.after(TimePoint::clock::now()), [&](TimePoint until) {
      return runs_continuations ? state.run_until(until) : state.wait_until(until);
    });
  }
  return poll();
}

nb::object OperationHandle::value() {
  is_seen_ = operation_->is_failure_seen = true;
  operation_->arrays.release();
  if (operation_->requeues_message) {
    throw Error(ErrorCode::cancelled, "recv",
                "was cancelled, and its message can be received again");
  }
  // A conversion runs Python code, during which another thread may call this method.
  while (is_taking_) {
    const WithoutGil released;
    std::this_thread::yield();
  }
  if (!value_.is_valid()) {
    const auto end = [](OperationHandle* self) { self->is_taking_ = false; };
    const std::unique_ptr<OperationHandle, decltype(end)> taking(this);
    is_taking_ = true;
    value_ = hang_if_finalizing([this] { return operation_->take(*operation_->state); });
  }
  return value_;
}

bool OperationHandle::has_failed() const noexcept {
  return operation_->is_finished &&
         (operation_->requeues_message || operation_->state->exception());
}

void OperationHandle::cancel() {
  Operation& operation = *operation_;
  if (!operation.state) {
    operation.fail(Error(ErrorCode::cancelled, operation.name, "was cancelled before it began"));
    Queue::advance_all();
    return;
  }
  detail::State::cancel(operation.state);
  if (operation.state->is_receive() && !is_seen_ && !operation.requeues_message) {
    operation.requeues_message = true;
    operation.is_finished = false;
    if (!operation.finish()) {
      operation.watch();
    }
  }
}

void OperationHandle::abandon_receive() noexcept {
  // Without this wait, the next receive could get a later message before this one is requeued.
  constexpr std::chrono::seconds longest_wait{1};
  if (!is_receive() || is_seen_) {
    return;
  }
  try {
    cancel();
    if (detail::State& state = completion(); !state.ready()) {
      const WithoutGil released;
      state.wait_until(TimePoint::clock::now() + longest_wait);
    }
    operation_->finish();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): it throws in a forked child
  }
}

void OperationHandle::notify(nb::object callback) const {
  post_after(completion(), task_calling(std::move(callback)));
}

std::optional<OperationHandle> OperationHandle::order(std::uintptr_t stream) const {
  if (operation_->deferred_completion || operation_->state->gpu_call() == nullptr) {
    return std::nullopt;
  }
  OperationHandle ordered(detail::order_after({std::bit_cast<void*>(stream)}, operation_->state));
  ordered.dismiss_failure();  // The operation itself warns.
  return ordered;
}

OperationHandle start_operation(const char* name, std::optional<CallOutcome> outcome,
                                const std::function<AnyFuture(BorrowedArrays&)>& start) {
  auto operation = std::make_shared<Operation>();
  operation->has_short_continuations = true;
  operation->attach(hang_if_finalizing([&] {
    try {
      return start(operation->arrays);
    } catch (const std::exception&) {
      const Error error = current_failure(name);
      operation->arrays.release();
      return AnyFuture::failed(Error(error.code(), name, error.reason(), {}, outcome), nullptr);
    }
  }));
  if (operation->arrays.has_copies()) {
    operation->watch();
  }
  return {std::move(operation), nullptr};
}

void bind_operation(nb::module_& module) {
  nb::class_<OperationHandle>(module, "Operation")
      .def("poll", &OperationHandle::poll)
      .def("done", &OperationHandle::done)
      .def("wait", &OperationHandle::wait, nb::arg().none())
      .def("value", &OperationHandle::value)
      .def("has_failed", &OperationHandle::has_failed)
      .def("has_message", &OperationHandle::has_message)
      .def("dismiss_failure", &OperationHandle::dismiss_failure)
      .def("cancel", &OperationHandle::cancel)
      .def("abandon_receive", &OperationHandle::abandon_receive)
      .def("notify", &OperationHandle::notify)
      .def("order", &OperationHandle::order);
  module.def("failed_operation", [](std::string reason) {
    const Error error(ErrorCode::exception, "", std::move(reason));
    return OperationHandle(AnyFuture::failed(error, nullptr));
  });
  module.def("set_exiting_threads", [](std::vector<std::uint64_t> threads) {
    registry().exiting_threads = std::move(threads);
  });
  module.def("report_unseen_failures",
             [] { std::ranges::for_each(registry().all, &Operation::report_unseen_failure); });
}

}  // namespace antiphon::python
