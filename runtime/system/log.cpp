#include "runtime/system/log.hpp"

#include "runtime/system/background_queue.hpp"
#include "runtime/system/text.hpp"

#include <fmt/format.h>

#include <unistd.h>

#include <cstdio>
#include <new>
#include <ostream>

namespace antiphon {

namespace {

constexpr std::size_t max_waiting_entries = 1024;

std::string line_of(std::string_view source, int number, const LogEntry& entry) {
  return fmt::format("antiphon: {} {}: {}{}", source, number,
                     entry.level == LogLevel::warning ? "warning: " : "", entry.text);
}

// Uses a single write, so that the lines of ranks that share a terminal stay whole.
void print_line(const std::string& line) {
  static_cast<void>(std::fputs((line + '\n').c_str(), stderr));
}

void print_to_stderr(const LogEntry& entry) { print_line(line_of("rank", entry.rank, entry)); }

}  // namespace

void print_with_process_id(const LogEntry& entry) {
  print_line(line_of("process", getpid(), entry));
}

std::ostream& operator<<(std::ostream& out, const LogEntry& entry) {
  return out << line_of("rank", entry.rank, entry);
}

Log::Log(int rank, LogLevel level, std::function<void(const LogEntry&)> function,
         std::shared_ptr<CompletionPool> pool)
    : rank_(rank), level_(level) {
  if (!function) {
    function = print_to_stderr;
  }
  const auto sink = [rank, function](const std::vector<LogEntry>& entries, std::size_t dropped) {
    const auto ignoring_exceptions = [](const auto& call) {
      try {
        call();
      } catch (...) {  // NOLINT(bugprone-empty-catch): there is nowhere left to report it
      }
    };
    for (const LogEntry& entry : entries) {
      ignoring_exceptions([&] { function(entry); });
    }
    if (dropped > 0) {
      ignoring_exceptions([&] {
        function({LogLevel::warning, rank,
                  fmt::format("{} entries were dropped, because the log was too slow", dropped)});
      });
    }
  };
  queue_ = std::make_shared<BackgroundQueue<LogEntry>>(std::move(pool), max_waiting_entries, sink);
}

void Log::write(LogLevel level, std::string_view text) const noexcept try {
  if (level >= level_) {
    queue_->push({level, rank_, escaped(text)});
  }
} catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the entry is dropped
}

void warn_on_stderr(int rank, std::string_view text) {
  print_to_stderr({LogLevel::warning, rank, escaped(text)});
}

}  // namespace antiphon
