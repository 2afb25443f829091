#pragma once

#include "operation.hpp"

#include <atomic>
#include <chrono>
#include <mutex>
#include <vector>

namespace antiphon::torch_backend {

/// c10d's ephemeral timeouts. Each lengthens the timeout of new collectives, until the first
/// collective that was issued after it has completed. Thread-safe.
class TimeoutExtensions {
 public:
  void add(std::chrono::milliseconds length) {
    const std::scoped_lock lock(mutex_);
    extensions_.push_back({length, nullptr});
    has_extensions_ = true;
  }

  /// The extra time for a collective that is issued now.
  [[nodiscard]] std::chrono::milliseconds total() {
    std::chrono::milliseconds sum{0};
    if (has_extensions_) {
      const std::scoped_lock lock(mutex_);
      std::erase_if(extensions_, [](const Extension& each) {
        return each.first_collective && each.first_collective->ready();
      });
      has_extensions_ = !extensions_.empty();
      for (const Extension& each : extensions_) {
        sum += each.length;
      }
    }
    return sum;
  }

  void note_issued(const StatePointer& collective) {
    if (has_extensions_) {
      const std::scoped_lock lock(mutex_);
      for (Extension& each : extensions_) {
        each.first_collective = each.first_collective ? each.first_collective : collective;
      }
    }
  }

 private:
  struct Extension {
    std::chrono::milliseconds length;
    StatePointer first_collective;  ///< Null until one has been issued.
  };

  std::mutex mutex_;
  std::vector<Extension> extensions_;
  std::atomic<bool> has_extensions_ = false;  ///< Lets most calls skip the mutex.
};

}  // namespace antiphon::torch_backend
