#pragma once

#include <sys/types.h>

#include <string>

namespace test {

/// This program as another process, which runs until it is killed. Its role is one of:
/// - "echo_server" listens at `address`. It serves `echo`, and `hold`, which it never answers.
///   `custom` returns how many calls of `hold` it has taken.
/// - "holding_client" makes 100 calls of `hold`.
/// - "busy_client" calls `echo` with large requests, one after another.
class ChildProcess {
 public:
  ChildProcess(const std::string& role, const std::string& address);
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  ~ChildProcess() { kill(); }

  /// Sends SIGSTOP, and waits until the process has stopped.
  void freeze() const;
  void thaw() const;
  /// Sends SIGKILL, and waits until the process has ended.
  void kill() noexcept;

 private:
  pid_t id_ = 0;
};

}  // namespace test
