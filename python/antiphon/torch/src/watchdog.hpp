#pragma once

#include <antiphon/group.hpp>

#include "errors.hpp"

#include <atomic>
#include <memory>
#include <mutex>

namespace antiphon::torch_backend {

/// Handles the *late failures* of one process group. On a GPU, a wait returns once the current
/// stream waits for the operation. If the operation fails after that, its outputs are invalid, and
/// there is no caller to raise an error in.
///
/// It obeys the settings of torch's NCCL backend, and by default ends the process.
class Watchdog : public std::enable_shared_from_this<Watchdog> {
 public:
  /// Throws `c10::ValueError` if a setting is invalid. If `is_fault_tolerant`, waits block by
  /// default.
  explicit Watchdog(bool is_fault_tolerant);
  /// Call it once, before the first operation.
  void attach(const Group& group, GroupName name);

  /// Whether a wait blocks the host until the operation has ended.
  [[nodiscard]] bool has_blocking_waits() const noexcept { return has_blocking_waits_; }

  /// `order_after`, with a late failure handled. `title` names the operation.
  [[nodiscard]] std::shared_ptr<detail::State> order_after(
      Stream stream, const std::shared_ptr<detail::State>& operation, const char* title);
  /// `order_after` has succeeded, so the program may continue as if the operation had ended.
  void note_ordered(const std::shared_ptr<detail::State>& operation) const;
  /// A CUDA graph has captured a collective. From now on, an abort of the group is a late failure.
  void watch_graphs();
  /// The program has aborted or closed the group, so it expects failures.
  void stop();

  /// Waits for this group's operations whose `wait()` has returned, but whose completion the ranks
  /// have not yet confirmed.
  void wait_for_ordered_operations() const;
  /// The same for all groups, for a limited time.
  static void wait_before_exit();

 private:
  /// The values of TORCH_NCCL_ASYNC_ERROR_HANDLING.
  enum class Mode : std::uint8_t { no_handling, tear_down, clean_up_only, skip_clean_up };

  /// It runs on the library's loop. `advice` says how to keep the process from ending.
  void on_late_failure(const char* title, const Error& error, const char* advice) const noexcept;

  Mode mode_;
  bool has_blocking_waits_;
  std::optional<Group> group_;
  GroupName name_;
  std::atomic<bool> is_stopped_ = false;
  std::mutex mutex_;
  Future<void> abort_listener_;
};

}  // namespace antiphon::torch_backend
