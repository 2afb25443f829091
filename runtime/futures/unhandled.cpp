#include "runtime/futures/unhandled.hpp"

#include "runtime/futures/live_runtimes.hpp"
#include "runtime/system/log.hpp"
#include "runtime/system/settings.hpp"

#include <fmt/format.h>

#include <atomic>
#include <optional>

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
    return error.code() != ErrorCode::cancelled &&
           (error.code() != ErrorCode::shutdown || error.operation() == "send");
  }
}

}  // namespace

void set_last_log_settings(int rank, LogLevel level) noexcept {
  last_rank.store(rank);
  last_level.store(level);
}

void log_warning(detail::Host* host, std::string_view text) noexcept try {
  if (host != nullptr) {
    host->warn(std::string(text));
  } else if (const auto hosts = live_runtimes(); !hosts.empty()) {
    hosts.back()->warn(std::string(text));
  } else if (const auto level = last_level.load();
             (level ? *level : Settings::resolve({}).log_level) != LogLevel::off) {
    warn_on_stderr(last_rank.load(), text);
  }
} catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): there is nowhere to report it
}

void warn_of_unhandled(const std::exception_ptr& failure, detail::Host* host) noexcept try {
  if (deserves_warning(failure)) {
    const Error error = Error::from(failure);
    log_warning(host, fmt::format("a future failed, and the program never took its result: {}{}{}",
                                  error.operation(), error.operation().empty() ? "" : ": ",
                                  error.reason()));
  }
} catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): there is nowhere to report it
}

}  // namespace antiphon
