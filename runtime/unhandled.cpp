#include "runtime/unhandled.hpp"

#include "runtime/live_hosts.hpp"
#include "runtime/log.hpp"
#include "runtime/settings.hpp"

#include <utility>

namespace antiphon {
namespace {

bool deserves_warning(const std::exception_ptr& failure) {
  try {
    std::rethrow_exception(failure);
  } catch (const ExpectedError&) {
    return false;
  } catch (...) {
    return Error::from(failure).code() != ErrorCode::cancelled;
  }
}

}  // namespace

void warn_of_unhandled(const std::exception_ptr& failure, detail::Host* host) noexcept try {
  if (!deserves_warning(failure)) {
    return;
  }
  std::string text = "a future failed, and the program never took its result: ";
  text += Error::from(failure).what();
  if (host != nullptr) {
    host->warn(std::move(text));
  } else if (const auto hosts = live_hosts(); !hosts.empty()) {
    hosts.back()->warn(std::move(text));
  } else if (Settings::resolve({}).log_level != LogLevel::off) {
    warn_on_stderr(0, text);
  }
} catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): there is nowhere to report it
}

}  // namespace antiphon
