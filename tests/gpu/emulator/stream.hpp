#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>

namespace test::emulator {

class Capture;

/// A thread that runs its tasks in order, and is never destroyed. Only a `Position` synchronises
/// the tasks with other threads, so ThreadSanitizer sees any wait that the library has left out.
class EmulatedStream {
 public:
  /// A position in a stream's queue, which is what a recorded event refers to.
  class Position {
   public:
    [[nodiscard]] bool is_reached() const noexcept { return stream_->done_ >= tasks_; }
    void wait() const;

   private:
    friend EmulatedStream;
    Position(EmulatedStream& stream, std::uint64_t tasks) noexcept
        : stream_(&stream), tasks_(tasks) {}

    EmulatedStream* stream_;
    std::uint64_t tasks_;
  };

  EmulatedStream();

  /// During a capture, the task goes into the graph instead.
  void push(std::function<void()> task);
  [[nodiscard]] Position record();
  /// Like `record`, but also allowed while the stream is reserved. It is for synchronising the
  /// whole device.
  [[nodiscard]] Position end();
  /// A stream is reserved from a call of NCCL until NCCL has queued its kernel.
  void set_reserved(bool is_reserved) noexcept { is_reserved_ = is_reserved; }
  /// Null unless the stream is being captured.
  [[nodiscard]] std::shared_ptr<Capture> capture();
  void set_capture(std::shared_ptr<Capture> capture);

 private:
  [[noreturn]] void run();

  std::mutex mutex_;
  std::condition_variable pushed_;
  std::condition_variable progressed_;
  std::deque<std::function<void()>> tasks_;
  std::shared_ptr<Capture> capture_;
  std::uint64_t queued_ = 0;
  std::atomic<std::uint64_t> done_ = 0;
  std::atomic<bool> is_reserved_ = false;
};

}  // namespace test::emulator
