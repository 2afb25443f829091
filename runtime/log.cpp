#include "runtime/log.hpp"

#include "runtime/spool.hpp"

#include <fmt/core.h>

#include <cstdio>
#include <ostream>

namespace antiphon {

namespace {

constexpr std::size_t max_waiting_entries = 1024;

std::string line_of(const LogEntry& entry) {
  return fmt::format("antiphon: rank {}: {}{}", entry.rank,
                     entry.level == LogLevel::warning ? "warning: " : "", entry.text);
}

// In one write, so that the lines of ranks that share a terminal stay whole.
void print_to_stderr(const LogEntry& entry) {
  static_cast<void>(std::fputs((line_of(entry) + '\n').c_str(), stderr));
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const LogEntry& entry) { return out << line_of(entry); }

Log::Log(int rank, LogLevel level, std::function<void(const LogEntry&)> function,
         std::shared_ptr<CompletionPool> pool)
    : rank_(rank), level_(level) {
  if (!function) {
    function = print_to_stderr;
  }
  const auto sink = [rank, function](const std::vector<LogEntry>& entries, std::size_t dropped) {
    for (std::size_t index = 0; index < entries.size() + (dropped > 0 ? 1 : 0); ++index) {
      try {
        function(
            index < entries.size()
                ? entries[index]
                : LogEntry{LogLevel::warning, rank,
                           fmt::format("{} entries came faster than the log took them", dropped)});
      } catch (...) {  // NOLINT(bugprone-empty-catch): there is nowhere left to report it
      }
    }
  };
  spool_ = std::make_shared<Spool<LogEntry>>(std::move(pool), max_waiting_entries, sink);
}

void Log::write(LogLevel level, std::string text) const {
  if (level >= level_) {
    spool_->push({level, rank_, std::move(text)});
  }
}

}  // namespace antiphon
