#pragma once

#include "tests/support/check.hpp"
#include "tests/support/sockets.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <functional>
#include <iostream>
#include <system_error>

namespace test {

/// The ranks of a job, as child processes that connect over loopback.
class ForkedJob {
 public:
  /// Each child calls `body` with the options for its `launch`, and then `_exit`s with the status 0
  /// if `body` has returned true. `body` may end the process sooner.
  ForkedJob(int size, antiphon::RuntimeOptions options,
            const std::function<bool(const antiphon::RuntimeOptions&)>& body) {
    options.world_size = size;
    options.master_address = "127.0.0.1";
    options.master_port = port_.port();
    options.timeout = 2min;
    std::cout.flush();
    for (int rank = 0; rank < size; ++rank) {
      options.rank = rank;
      children_.push_back(fork());
      if (children_.back() == 0) {
        _exit(run(options, body) ? 0 : 1);
      }
    }
  }

  /// Waits for all ranks, and returns how many did not exit with the status 0.
  [[nodiscard]] int failures() const {
    int count = 0;
    for (const pid_t child : children_) {
      int status = -1;
      count += child < 0 || waitpid(child, &status, 0) != child || status != 0 ? 1 : 0;
      if (status > 0 && WIFSIGNALED(status)) {
        std::cerr << "a rank was ended by signal " << WTERMSIG(status) << '\n';
      }
    }
    return count;
  }

 private:
  static bool run(const antiphon::RuntimeOptions& options, const auto& body) noexcept try {
    return body(options);
  } catch (const std::exception& error) {
    std::cerr << "rank " << options.rank.value_or(-1) << ": " << error.what() << '\n';
    return false;
  }

  LoopbackSocket port_ = LoopbackSocket::reserve();
  std::vector<pid_t> children_;
};

/// An event that a forked child can signal to, or await from, another process.
class ProcessEvent {
 public:
  ProcessEvent() { BOOST_REQUIRE(pipe(ends_.data()) == 0); }
  ProcessEvent(const ProcessEvent&) = delete;
  ProcessEvent& operator=(const ProcessEvent&) = delete;
  ~ProcessEvent() { std::ranges::for_each(ends_, close); }

  /// Allocates no memory if it succeeds.
  void signal() const {
    if (write(ends_[1], "x", 1) != 1) {
      throw std::system_error(errno, std::generic_category(), "cannot signal an event");
    }
  }
  void await() const {
    char byte = 0;
    CHECK(read(ends_[0], &byte, 1) == 1);
  }

 private:
  std::array<int, 2> ends_{};
};

}  // namespace test
