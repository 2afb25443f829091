#pragma once

#include <sys/types.h>

#include <cstdio>
#include <string>
#include <vector>

namespace bench::rpc {

/// A child process, whose output is read line by line. It is killed when this object or the parent
/// process ends.
class Process {
 public:
  /// `command` is the program's path, and then its arguments.
  explicit Process(std::vector<std::string> command);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  /// Waits for the next line. Throws if the process ends first.
  std::string read_line();
  std::vector<double> read_numbers();
  /// Waits until the process has been stopped by a signal.
  void wait_until_stopped() const;
  /// A field of /proc/PID/status that is a size, such as "VmRSS", in bytes.
  [[nodiscard]] double memory(const std::string& field = "VmRSS") const;

 private:
  std::string name_;
  pid_t pid_ = -1;
  std::FILE* output_ = nullptr;
};

}  // namespace bench::rpc
