#pragma once

#include <antiphon/diagnostics.hpp>

#include <functional>
#include <memory>
#include <string>

namespace antiphon {

class CompletionPool;
template <class T>
class Spool;

/// The way to a runtime's log, for any thread. Copies share it.
class Log {
 public:
  /// One that keeps nothing.
  Log() = default;
  /// Without `function`, it writes to stderr.
  Log(int rank, LogLevel level, std::function<void(const LogEntry&)> function,
      std::shared_ptr<CompletionPool> pool);

  void info(std::string text) const { write(LogLevel::info, std::move(text)); }
  void warning(std::string text) const { write(LogLevel::warning, std::move(text)); }

 private:
  void write(LogLevel level, std::string text) const;

  int rank_ = 0;
  LogLevel level_ = LogLevel::off;
  std::shared_ptr<Spool<LogEntry>> spool_;
};

}  // namespace antiphon
