#pragma once

#include <antiphon/executor.hpp>
#include <antiphon/future.hpp>
#include <antiphon/promise.hpp>

#include <exception>
#include <memory>
#include <mutex>
#include <utility>

namespace antiphon::ps::internal {

/// The promise behind `continue_with`, and the step of the chain that a cancellation goes to.
class ExecutorChain {
 public:
  /// Runs `function(result)` on `executor` once `input` has completed.
  template <class T, class Function>
  void await(Future<T> input, const Executor& executor, Function function) {
    // The step may run before `then_result` has returned, and the next step must replace this one.
    const std::scoped_lock lock(mutex_);
    step_ = input.via(executor).then_result(std::move(function));
    if (is_cancelled_) {
      step_.cancel();
    }
  }

  void cancel() {
    const std::scoped_lock lock(mutex_);
    is_cancelled_ = true;
    step_.cancel();
  }

  Promise<void> promise;

 private:
  std::mutex mutex_;
  Future<void> step_;
  bool is_cancelled_ = false;
};

/// `input.via(executor).then_result(function)`, for a `function` that returns a `Future<void>`.
/// `then_result` itself would pass that future's result on from a completion thread. With an
/// executor, this uses such a thread only to cancel, so a program can run on a single thread.
template <class T, class Function>
Future<void> continue_with(Future<T> input, const Executor& executor, Function function) {
  if (!executor) {
    return input.then_result(std::move(function));
  }
  const auto chain = std::make_shared<ExecutorChain>();
  Future<void> output = chain->promise.get_future().via(executor);
  chain->promise.on_cancel([weak = std::weak_ptr(chain)] {
    if (const auto cancelled = weak.lock()) {
      cancelled->cancel();
    }
  });
  chain->await(std::move(input), executor, [chain, executor, function](const Result<T>& result) {
    try {
      chain->await(function(result), executor, [chain](const Result<void>& last) {
        last ? chain->promise.set_value() : chain->promise.set_exception(last.exception());
      });
    } catch (...) {
      chain->promise.set_exception(std::current_exception());
    }
  });
  return output;
}

}  // namespace antiphon::ps::internal
