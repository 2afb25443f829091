#pragma once

#include "runtime/loop/clock.hpp"

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>

namespace asio {
class io_context;  // NOLINT(readability-identifier-naming)
}

namespace antiphon {

/// Where the background thread sleeps: an Asio `io_context`, hidden so that no header includes
/// Asio.
class Poller {
 public:
  Poller();
  ~Poller();

  /// Calls `on_readable` from `wait` whenever `descriptor` is readable, until it returns false.
  /// The descriptor must stay open for as long as `on_readable` exists. For any thread.
  void watch(int descriptor, std::function<bool()> on_readable);

  /// Calls `start` from `wait`. The operations that it starts run there too, and are destroyed by
  /// `close`. For any thread, also after `close`.
  void post(std::function<void(asio::io_context&)> start);

  /// Sleeps until a descriptor is readable, `wake` is called, or `limit` has passed.
  void wait(Duration limit);
  /// Ends the present wait, or else the next. For any thread, also after `close`.
  void wake() noexcept;

  /// Stops watching, and closes the poller's own descriptors. No thread may be in `wait`.
  void close() noexcept;

 private:
  struct Context;
  struct Watch;

  std::atomic<bool> is_woken_ = false;
  std::mutex mutex_;
  std::unique_ptr<Context> context_;
};

}  // namespace antiphon
