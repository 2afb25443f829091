#include "runtime/system/log.hpp"

#include "runtime/system/background_queue.hpp"

#include <fmt/format.h>

#include <cstdio>
#include <ostream>

namespace antiphon {

namespace {

constexpr std::size_t max_waiting_entries = 1024;

std::string line_of(const LogEntry& entry) {
  return fmt::format("antiphon: rank {}: {}{}", entry.rank,
                     entry.level == LogLevel::warning ? "warning: " : "", entry.text);
}

/// `text` with control characters and invalid UTF-8 escaped, as in a string literal.
std::string escaped(std::string_view text) {
  std::string result = fmt::format("{:?}", text);
  result = result.substr(1, result.size() - 2);
  // Without the enclosing quotation marks, the inner ones need no backslash.
  for (std::size_t at = 0; (at = result.find('"', at)) != std::string::npos;) {
    result.erase(at - 1, 1);
  }
  return result;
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
  queue_ = std::make_shared<BackgroundQueue<LogEntry>>(std::move(pool), max_waiting_entries, sink);
}

void Log::write(LogLevel level, std::string_view text) const {
  if (level >= level_) {
    queue_->push({level, rank_, escaped(text)});
  }
}

void warn_on_stderr(int rank, std::string_view text) {
  print_to_stderr({LogLevel::warning, rank, escaped(text)});
}

}  // namespace antiphon
