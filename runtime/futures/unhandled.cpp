#include "runtime/futures/unhandled.hpp"

#include "runtime/futures/live_runtimes.hpp"
#include "runtime/system/log.hpp"
#include "runtime/system/settings.hpp"

#include <fmt/core.h>

#include <atomic>
#include <optional>
#include <utility>

namespace antiphon {
namespace {

std::atomic<int> last_rank = 0;
std::atomic<std::optional<LogLevel>> last_level;

bool deserves_warning(const std::exception_ptr& failure) {
  try {
    std::rethrow_exception(failure);
  } catch (const ExpectedError&) {
    return false;
  } catch (...) {
    const Error error = Error::from(failure);
    switch (error.code()) {
      case ErrorCode::cancelled: return false;
      case ErrorCode::shutdown: return error.operation() == "send";
      // A receive that is still posted when its sender ends has lost nothing.
      case ErrorCode::peer_left: return !std::string_view(error.operation()).starts_with("recv");
      default: return true;
    }
  }
}

}  // namespace

void set_last_log_settings(int rank, LogLevel level) noexcept {
  last_rank.store(rank);
  last_level.store(level);
}

void warn_of_unhandled(const std::exception_ptr& failure, detail::Host* host) noexcept try {
  if (!deserves_warning(failure)) {
    return;
  }
  const Error error = Error::from(failure);
  std::string text =
      fmt::format("a future failed, and the program never took its result: {}{}{}",
                  error.operation(), error.operation().empty() ? "" : ": ", error.reason());
  if (host != nullptr) {
    host->warn(std::move(text));
  } else if (const auto hosts = live_runtimes(); !hosts.empty()) {
    hosts.back()->warn(std::move(text));
  } else if (const auto level = last_level.load();
             (level ? *level : Settings::resolve({}).log_level) != LogLevel::off) {
    warn_on_stderr(last_rank.load(), text);
  }
} catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): there is nowhere to report it
}

}  // namespace antiphon
