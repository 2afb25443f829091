#include "process.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <fstream>
#include <iterator>
#include <sstream>
#include <system_error>

namespace bench::rpc {

Process::Process(std::vector<std::string> command)
    : name_(fmt::format("{}", fmt::join(command, " "))) {
  std::vector<char*> arguments(command.size() + 1);
  for (std::size_t i = 0; i < command.size(); ++i) {
    arguments[i] = command[i].data();
  }
  std::array<int, 2> ends{};
  pid_ = pipe2(ends.data(), O_CLOEXEC) == 0 ? fork() : -1;
  if (pid_ < 0) {
    throw std::system_error(errno, std::generic_category(), name_);
  }
  if (pid_ == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(ends[1], STDOUT_FILENO);
    execv(arguments.front(), arguments.data());
    std::perror(arguments.front());
    _exit(1);
  }
  close(ends[1]);
  output_ = fdopen(ends[0], "r");
}

Process::~Process() {
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
  std::fclose(output_);
}

std::string Process::read_line() {
  std::string line;
  for (int next = std::fgetc(output_); next != '\n'; next = std::fgetc(output_)) {
    if (next == EOF) {
      throw std::runtime_error(name_ + ": ended without a result");
    }
    line += static_cast<char>(next);
  }
  return line;
}

std::vector<double> Process::read_numbers() {
  std::istringstream line(read_line());
  return {std::istream_iterator<double>(line), {}};
}

void Process::wait_until_stopped() const {
  siginfo_t info{};
  waitid(P_PID, static_cast<id_t>(pid_), &info, WSTOPPED | WEXITED | WNOWAIT);
  if (info.si_code != CLD_STOPPED) {
    throw std::runtime_error(name_ + ": ended instead of stopping");
  }
}

double Process::memory(const std::string& field) const {
  std::ifstream status(fmt::format("/proc/{}/status", pid_));
  for (std::string word; status >> word;) {
    if (double kibibytes = 0; word == field + ':' && status >> kibibytes) {
      return kibibytes * 1024;
    }
  }
  throw std::runtime_error(fmt::format("{}: cannot read its {}", name_, field));
}

}  // namespace bench::rpc
