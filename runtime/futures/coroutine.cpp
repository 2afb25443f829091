#include <antiphon/coroutine.hpp>

#include "runtime/futures/running.hpp"
#include "runtime/system/insist.hpp"

namespace antiphon::detail {

void Resumption::suspend(std::coroutine_handle<> coroutine, const std::shared_ptr<State>& input,
                         const Executor& executor) noexcept {
  coroutine_ = coroutine;
  if (executor) {
    home_ = executor;
  }
  Running::wind_up(*this);
  await(input, home_);
}

void Resumption::proceed(Inputs inputs, Waiter* runner, std::exception_ptr failure) noexcept {
  inputs.clear();
  dropped_ = std::move(failure);
  const Running running(this, runner);
  coroutine_.resume();
}

void Resumption::check_resumption() {
  if (dropped_) {
    std::rethrow_exception(std::exchange(dropped_, nullptr));
  }
}

void Resumption::finish(std::exception_ptr failure) noexcept {
  home_ = {};
  Running::wind_up(*this);
  state().settle(std::move(failure));
}

void Resumption::break_off() noexcept {
  finish(insist([] {
    return std::make_exception_ptr(
        Error(ErrorCode::broken_promise, "coroutine", "it was destroyed before its end"));
  }));
}

}  // namespace antiphon::detail
