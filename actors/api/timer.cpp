#include <antiphon/runtime.hpp>
#include <antiphon/timer.hpp>

#include "actors/api/call.hpp"

namespace antiphon {

Timer::Timer(std::shared_ptr<detail::RuntimeState> runtime_state) noexcept
    : runtime_(std::move(runtime_state)) {}

TimePoint Timer::now() const noexcept { return runtime_->loop().clock().now(); }

Future<void> Timer::sleep_until(TimePoint time) const {
  return detail::Call::start<SleepOperation, void>(Group(runtime_), "sleep", {.deadline = time},
                                                   [](SleepOperation& /*sleep*/) {});
}

Timer Group::timer() const noexcept { return Timer(runtime_); }

Timer Runtime::timer() const { return Timer(runtime_state()); }

}  // namespace antiphon
