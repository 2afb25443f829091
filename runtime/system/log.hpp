#pragma once

#include <antiphon/diagnostics.hpp>

#include <functional>
#include <memory>
#include <string>
#include <string_view>

namespace antiphon {

class CompletionPool;
template <class T>
class BackgroundQueue;

/// A thread-safe handle to a runtime's log. Copies write to the same log. Writing never blocks, and
/// drops the entry if memory runs out.
class Log {
 public:
  /// A log that discards everything.
  Log() = default;
  /// Entries go to `function`, or to stderr if `function` is empty.
  Log(int rank, LogLevel level, std::function<void(const LogEntry&)> function,
      std::shared_ptr<CompletionPool> pool);

  void info(std::string_view text) const noexcept { write(LogLevel::info, text); }
  void warning(std::string_view text) const noexcept { write(LogLevel::warning, text); }

 private:
  void write(LogLevel level, std::string_view text) const noexcept;

  int rank_ = 0;
  LogLevel level_ = LogLevel::off;
  std::shared_ptr<BackgroundQueue<LogEntry>> queue_;
};

/// A log function like the default one, which names this process by its id instead of its rank.
void print_with_process_id(const LogEntry& entry);

/// Prints a warning on the calling thread. For use when no runtime's log is left.
void warn_on_stderr(int rank, std::string_view text);

}  // namespace antiphon
