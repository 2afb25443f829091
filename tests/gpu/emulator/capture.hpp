#pragma once

#include "runtime/kernels/cuda_driver.hpp"

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

namespace test::emulator {

class EmulatedStream;

/// The work of a graph, in the order in which it was captured.
using Graph = std::vector<std::function<void()>>;

/// A stream capture in progress. Only CUDA's default mode, "global", is emulated.
class Capture {
 public:
  [[nodiscard]] static std::shared_ptr<Capture> begin();
  /// Returns null if the capture has been invalidated.
  [[nodiscard]] std::unique_ptr<Graph> end();

  /// This thread's mode.
  [[nodiscard]] static antiphon::cuda::CaptureMode& thread_mode() noexcept;
  /// The thread makes a call that cannot be captured, such as an allocation or a query. Unless its
  /// mode is relaxed, that invalidates every capture in the process, and this returns false.
  [[nodiscard]] static bool allow_unsafe_call();

  void add(std::function<void()> task);
  /// Makes `stream` part of the capture, until its end.
  void join(EmulatedStream& stream, const std::shared_ptr<Capture>& self);
  void invalidate() noexcept { is_invalidated_ = true; }

 private:
  std::mutex mutex_;
  Graph graph_;
  std::vector<EmulatedStream*> streams_;
  std::atomic<bool> is_invalidated_ = false;
};

}  // namespace test::emulator
