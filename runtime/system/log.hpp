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

/// The way to a runtime's log, for any thread. Copies share it.
class Log {
 public:
  /// One that keeps nothing.
  Log() = default;
  /// Without `function`, it writes to stderr.
  Log(int rank, LogLevel level, std::function<void(const LogEntry&)> function,
      std::shared_ptr<CompletionPool> pool);

  void info(std::string_view text) const { write(LogLevel::info, text); }
  void warning(std::string_view text) const { write(LogLevel::warning, text); }

 private:
  void write(LogLevel level, std::string_view text) const;

  int rank_ = 0;
  LogLevel level_ = LogLevel::off;
  std::shared_ptr<BackgroundQueue<LogEntry>> queue_;
};

/// Prints a warning at once, where no runtime's log is left to take it.
void warn_on_stderr(int rank, std::string_view text);

}  // namespace antiphon
