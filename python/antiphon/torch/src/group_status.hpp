#pragma once

#include "errors.hpp"
#include "watchdog.hpp"

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

namespace antiphon::torch_backend {

/// Functions that torch has registered, by their ids. Thread-safe.
template <class... Arguments>
class HookList {
 public:
  using Hook = std::function<void(Arguments...)>;

  void add(std::int64_t id, Hook hook) {
    const std::scoped_lock lock(mutex_);
    hooks_[id] = std::make_shared<Hook>(std::move(hook));
    is_empty_ = false;
  }

  void remove(std::int64_t id) {
    std::unique_lock lock(mutex_);
    const auto removed = hooks_.extract(id);
    is_empty_ = hooks_.empty();
    lock.unlock();  // Destroying a Python function takes the GIL.
  }

  [[nodiscard]] bool empty() const noexcept { return is_empty_; }

  /// A hook that throws causes a warning, and the others still run.
  void run(const Arguments&... arguments) {
    std::unique_lock lock(mutex_);
    const auto hooks = hooks_;
    lock.unlock();
    for (const auto& [id, hook] : hooks) {
      try {
        (*hook)(arguments...);
      } catch (const std::exception& error) {
        TORCH_WARN("antiphon: a hook of a process group has failed: ", error.what());
      }
    }
  }

 private:
  std::mutex mutex_;
  std::map<std::int64_t, std::shared_ptr<Hook>> hooks_;
  std::atomic<bool> is_empty_ = true;
};

/// The hooks of a process group. They stay when it is reconfigured.
struct GroupHooks {
  HookList<> on_first_error;
  HookList<const c10d::WorkInfo&> on_timed_success;
  HookList<std::uint64_t> on_success;  ///< Takes `Work::getCompletionKey`.
  std::atomic<bool> is_timing = false;
};

/// What the operations of a process group share, until it is reconfigured.
struct GroupStatus {
  /// Sets `error` unless there is one already. Returns whether it did.
  bool set_first_error(c10d::ErrorType type) {
    auto none = c10d::ErrorType::SUCCESS;
    return error.compare_exchange_strong(none, type);
  }

  std::shared_ptr<GroupHooks> hooks;
  std::shared_ptr<Watchdog> watchdog;
  GroupName name;  ///< Set before the first operation.
  std::atomic<c10d::ErrorType> error = c10d::ErrorType::SUCCESS;
};

}  // namespace antiphon::torch_backend
