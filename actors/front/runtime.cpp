#include <antiphon/runtime.hpp>

#include "actors/front/arguments.hpp"
#include "actors/front/engine.hpp"
#include "runtime/live_hosts.hpp"

#include <fmt/core.h>

#include <utility>

namespace antiphon {

Runtime::Runtime(std::shared_ptr<detail::Engine> engine) noexcept : engine_(std::move(engine)) {
  insist([this] { add_live_host(engine_); });
  set_last_log_settings(engine_->world()->rank(), engine_->settings().log_level);
}

Runtime& Runtime::operator=(Runtime&& other) noexcept {
  Runtime taken = std::move(other);
  std::swap(engine_, taken.engine_);
  return *this;
}

Runtime::~Runtime() { shutdown(); }

const std::shared_ptr<detail::Engine>& Runtime::engine() const {
  if (!engine_) {
    detail::throw_misuse("Runtime", "it has been moved from");
  }
  return engine_;
}

Group Runtime::world() const { return Group(engine()); }

std::shared_ptr<void> Runtime::allocate_bytes(std::size_t count, std::size_t size) const {
  return named("allocate", [&] {
    std::size_t bytes = 0;
    if (__builtin_mul_overflow(count, size, &bytes)) {
      throw failure(ErrorCode::resource_exhausted,
                    fmt::format("`count` is {}, which is larger than any memory", count));
    }
    return engine()->allocate(bytes);
  });
}

std::string_view Runtime::transport_to(int rank) const {
  named("transport_to", [&] { check_rank("rank", rank, engine()->world()->size()); });
  return engine()->transport_to(rank);
}

std::string Runtime::transport_reason(int rank) const {
  named("transport_reason", [&] { check_rank("rank", rank, engine()->world()->size()); });
  return engine()->transport_reason(rank);
}

Counters Runtime::counters() const { return engine()->counters(); }

std::vector<OperationRecord> Runtime::flight_record() const { return engine()->flight_record(); }

void Runtime::shutdown() noexcept {
  if (engine_) {
    shutdown(engine_->settings().shutdown_timeout);
  }
}

void Runtime::shutdown(Timeout timeout) noexcept {
  if (engine_) {
    const bool is_unwinding = std::uncaught_exceptions() > exceptions_at_launch_;
    engine_->shutdown(timeout, is_unwinding ? Ending::program_failed : Ending::normal);
  }
}

void Runtime::shutdown_as_failed() noexcept {
  if (engine_) {
    shutdown_as_failed(engine_->settings().shutdown_timeout);
  }
}

void Runtime::shutdown_as_failed(Timeout timeout) noexcept {
  if (engine_) {
    engine_->shutdown(timeout, Ending::program_failed);
  }
}

}  // namespace antiphon
