#pragma once

#include <pthread.h>

#include <condition_variable>
#include <csignal>
#include <exception>
#include <functional>
#include <mutex>
#include <stop_token>
#include <thread>
#include <utility>
#include <vector>

namespace antiphon::ps::internal {

/// The thread that writes a server's checkpoints, one at a time. All requests that arrive during
/// one write share the next write.
class CheckpointThread {
 public:
  /// Gets the failure of a write, or null.
  using Callback = std::function<void(const std::exception_ptr&)>;

  /// `write` should throw soon after a stop request, which the destructor makes.
  explicit CheckpointThread(std::function<void(const std::stop_token&)> write)
      : write_(std::move(write)), thread_([this](const std::stop_token& stop) { run(stop); }) {}

  void request(Callback callback) {
    const std::scoped_lock lock(mutex_);
    requests_.push_back(std::move(callback));
    has_request_.notify_one();
  }

 private:
  /// Leaves signals to the program's own threads. A file size limit then fails the write, too.
  static void block_signals() noexcept {
    sigset_t signals;
    sigfillset(&signals);
    for (const int fault : {SIGBUS, SIGFPE, SIGILL, SIGSEGV}) {
      sigdelset(&signals, fault);
    }
    pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  }

  void run(const std::stop_token& stop) {
    block_signals();
    std::unique_lock lock(mutex_);
    while (has_request_.wait(lock, stop, [this] { return !requests_.empty(); })) {
      const std::vector<Callback> callbacks = std::exchange(requests_, {});
      lock.unlock();
      std::exception_ptr failure;
      try {
        write_(stop);
      } catch (...) {
        failure = std::current_exception();
      }
      for (const Callback& callback : callbacks) {
        callback(failure);
      }
      lock.lock();
    }
  }

  std::function<void(const std::stop_token&)> write_;
  std::mutex mutex_;
  std::condition_variable_any has_request_;
  std::vector<Callback> requests_;
  std::jthread thread_;
};

}  // namespace antiphon::ps::internal
