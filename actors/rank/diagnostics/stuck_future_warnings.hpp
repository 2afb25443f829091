#pragma once

#include "actors/operations/operation.hpp"
#include "runtime/loop/loop.hpp"
#include "runtime/system/log.hpp"

#include <fmt/format.h>

#include <chrono>
#include <list>
#include <memory>
#include <string>

namespace antiphon {

/// Logs the failure of an operation whose future cannot complete, because a GPU may still use its
/// buffers.
class StuckFutureWarnings {
 public:
  StuckFutureWarnings(Loop& loop, const Log& log) noexcept : loop_(loop), log_(log) {}

  /// `operation` is on a GPU, and has just failed.
  void watch(Operation& operation, const Error& error) noexcept try {
    // A GPU that is not stuck finishes with the buffers within this time.
    constexpr std::chrono::milliseconds usual_delay{250};
    const char* const awaited = operation.gpu->are_inputs_ready()
                                    ? "the GPU has finished with its buffers"
                                    : "the earlier work on its CUDA stream has finished";
    watched_.push_back({loop_.clock().now() + usual_delay, operation.future_completion().state,
                        fmt::format("{} has failed, but its future stays pending until {}: {}",
                                    operation.record().call(), awaited, error.reason())});
    loop_.set_alarm(watched_.front().due);
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): only the warning is lost
  }

  void on_alarm() {
    for (; !watched_.empty() && watched_.front().due <= loop_.clock().now(); watched_.pop_front()) {
      if (const auto future = watched_.front().future.lock(); future && !future->ready()) {
        log_.warning(watched_.front().warning);
      }
    }
    if (!watched_.empty()) {
      loop_.set_alarm(watched_.front().due);
    }
  }

 private:
  struct Watched {
    TimePoint due;
    std::weak_ptr<detail::State> future;
    std::string warning;
  };

  Loop& loop_;
  const Log& log_;
  std::list<Watched> watched_;
};

}  // namespace antiphon
