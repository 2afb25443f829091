#include <antiphon/runtime.hpp>

#include "actors/api/arguments.hpp"
#include "actors/api/call.hpp"
#include "runtime/futures/live_runtimes.hpp"
#include "runtime/futures/unhandled.hpp"

#include <fmt/format.h>

#include <mutex>
#include <utility>

namespace antiphon {

Runtime::Runtime(std::shared_ptr<detail::RuntimeState> runtime_state) noexcept
    : runtime_(std::move(runtime_state)) {
  static std::once_flag once;
  std::call_once(once, watch_exit_status);
  try {
    add_live_runtime(runtime_);
  } catch (const std::bad_alloc&) {
    // An unregistered runtime would not be shut down at exit. So stop it; its operations fail.
    runtime_->shutdown(std::chrono::seconds(0), ShutdownReason::runtime_failed);
  }
  set_last_log_settings(runtime_->world()->rank(), runtime_->settings().log_level);
}

Runtime& Runtime::operator=(Runtime&& other) noexcept {
  Runtime taken = std::move(other);
  std::swap(runtime_, taken.runtime_);
  return *this;
}

Runtime::~Runtime() { shutdown(); }

const std::shared_ptr<detail::RuntimeState>& Runtime::runtime_state() const {
  if (!runtime_) {
    detail::throw_misuse("Runtime", "it has been moved from");
  }
  return runtime_;
}

Group Runtime::world() const {
  // Registered again here: exit runs a static runtime's destructor before the exit handler that its
  // constructor registered.
  static std::once_flag once;
  std::call_once(once, watch_exit_status);
  return Group(runtime_state());
}

std::shared_ptr<void> Runtime::allocate_bytes(std::size_t count, std::size_t size) const {
  return named("allocate", [&] {
    std::size_t bytes = 0;
    if (__builtin_mul_overflow(count, size, &bytes)) {
      throw failure(ErrorCode::resource_exhausted,
                    fmt::format("`count` is {}, which is larger than any memory", count));
    }
    return runtime_state()->allocate(bytes);
  });
}

std::string_view Runtime::transport_to(int rank) const {
  named("transport_to", [&] { check_rank("rank", rank, runtime_state()->world()->size()); });
  return runtime_state()->transport_to(rank);
}

std::string_view Runtime::transport_to(const Group& group, int rank) const {
  named("transport_to", [&] {
    check_rank("rank", rank, group.size());
    if (detail::Call::runtime(group) != runtime_state()) {
      refuse_argument("`group` is a group of another runtime");
    }
  });
  return runtime_state()->transport_to(detail::Call::members(group), rank);
}

std::string Runtime::transport_reason(int rank) const {
  named("transport_reason", [&] { check_rank("rank", rank, runtime_state()->world()->size()); });
  return runtime_state()->transport_reason(rank);
}

Counters Runtime::counters() const {
  return runtime_state()->diagnostics(/*with_records=*/false).counters;
}

std::vector<OperationRecord> Runtime::flight_record() const {
  return runtime_state()->diagnostics(/*with_records=*/true).records;
}

void Runtime::shutdown() noexcept {
  if (runtime_) {
    shutdown(runtime_->settings().shutdown_timeout);
  }
}

void Runtime::shutdown(Timeout timeout) noexcept {
  if (runtime_) {
    const bool has_failed =
        std::uncaught_exceptions() > exceptions_at_launch_ || is_exiting_with_failure();
    runtime_->shutdown(timeout,
                       has_failed ? ShutdownReason::program_failed : ShutdownReason::normal);
  }
}

void Runtime::shutdown_as_failed() noexcept {
  if (runtime_) {
    shutdown_as_failed(runtime_->settings().shutdown_timeout);
  }
}

void Runtime::shutdown_as_failed(Timeout timeout) noexcept {
  if (runtime_) {
    runtime_->shutdown(timeout, ShutdownReason::program_failed);
  }
}

}  // namespace antiphon
