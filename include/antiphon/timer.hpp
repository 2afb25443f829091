#pragma once

#include <antiphon/export.hpp>
#include <antiphon/future.hpp>
#include <antiphon/timeout.hpp>

#include <memory>

namespace antiphon {

namespace detail {
class RuntimeState;
}

/// Makes futures that complete at a given time. It is a cheap, thread-safe handle, from
/// `Runtime::timer` or `Group::timer`. A sleep blocks no thread. It fails if it is cancelled, or if
/// the runtime shuts down.
class ANTIPHON_API Timer {
 public:
  /// For the library; programs call `Runtime::timer`.
  explicit Timer(std::shared_ptr<detail::RuntimeState> runtime_state) noexcept;
  // No move: a handle is never left empty.
  Timer(const Timer&) = default;
  Timer& operator=(const Timer&) = default;
  ~Timer() = default;

  /// The time on the clock that deadlines refer to.
  [[nodiscard]] TimePoint now() const noexcept;
  Future<void> sleep_for(Timeout duration) const { return sleep_until(duration.after(now())); }
  Future<void> sleep_until(TimePoint time) const;

 private:
  std::shared_ptr<detail::RuntimeState> runtime_;
};

}  // namespace antiphon
