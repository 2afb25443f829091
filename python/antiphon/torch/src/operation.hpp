#pragma once

#include "group_status.hpp"
#include "sequence.hpp"
#include "tensors.hpp"

#include <ATen/core/ivalue.h>

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>

namespace antiphon::torch_backend {

using StatePointer = std::shared_ptr<detail::State>;

/// The future of `function()`, which runs on a completion thread once all `states` are ready, also
/// if some have failed. It leaves their values untaken.
auto when_ready(const std::vector<StatePointer>& states, auto function) {
  return detail::after(states, detail::Continuation::Trigger::all, {}, std::move(function));
}

/// A collective or a message, with its tensors. It outlives a `Work` that is dropped early.
///
/// After the library's future is ready, `finish` copies the results back, and `complete` also
/// reports the outcome and completes torch's future. Any number of threads may call them.
class Operation : public std::enable_shared_from_this<Operation> {
 public:
  Operation(c10d::OpType kind, const char* name, TensorList outputs, TensorArguments borrowed,
            std::shared_ptr<GroupStatus> group);
  Operation(const Operation&) = delete;
  Operation& operator=(const Operation&) = delete;
  /// Logs a failure that the program has never seen.
  ~Operation();

  /// Sets the library's future. Call it once, before any of the methods below.
  void attach(const Future<void>& future);
  void attach(Future<Status> future);
  [[nodiscard]] const StatePointer& state() const noexcept { return state_; }

  void finish();
  /// Whether the tensors hold their final values.
  [[nodiscard]] bool is_finished() const noexcept;
  /// Returns the failure, if there is one. It may run the callbacks of torch's future.
  std::exception_ptr complete();
  /// Calls `complete` on a completion thread, and keeps the operation alive until then.
  void complete_in_background();
  /// Whether it has finished, and torch's future, if there is one, has completed.
  [[nodiscard]] bool is_complete() const noexcept;

  /// Tells the group's status, its hooks and the result future how the operation has ended. It does
  /// nothing while the operation is pending, or if a completion thread will do it.
  void report_unless_in_background();

  /// `error` as a `DistBackendError` of this operation.
  [[nodiscard]] std::exception_ptr as_torch_error(const Error& error) const;
  /// Like `complete`, for a caller that shows the failure to the program.
  std::exception_ptr take_failure();
  /// The sender, for a receive that has succeeded.
  [[nodiscard]] int source() { return status_.get().source; }
  [[nodiscard]] bool is_receive() const noexcept { return status_.valid(); }

  /// On a GPU: makes the current stream wait for the operation, and then releases the tensors. It
  /// blocks until the launch. Returns false if the caller must wait for the operation's end
  /// instead.
  bool order_current_stream(TimePoint deadline);

  /// On a GPU it completes at the launch, and makes the streams of its users wait for the
  /// operation.
  c10::intrusive_ptr<c10::ivalue::Future> torch_future();
  /// Once this state is ready, torch's future is about to complete. Call `torch_future` first.
  [[nodiscard]] detail::State& future_trigger() const noexcept {
    return future_order_ ? *future_order_ : *state_;
  }
  [[nodiscard]] bool has_torch_future() const noexcept { return has_torch_future_; }
  /// The future of a `c10d::WorkResult`. torch's flight recorder asks every operation for one, so
  /// it involves no completion thread: it completes when the outcome is reported.
  c10::intrusive_ptr<c10::ivalue::Future> result_future();
  /// From the call until the end. Empty until then, and unless the group times its operations.
  [[nodiscard]] std::optional<TimePoint::duration> duration() const;
  /// A number that identifies the operation to `GroupHooks::on_success`, or 0 without such hooks.
  [[nodiscard]] std::uint64_t completion_key() const noexcept { return completion_key_; }

  const c10d::OpType type;
  const char* const title;  ///< Such as "antiphon:all_reduce".
  TensorList results;
  TensorArguments tensors;
  std::function<void()> end_profile;

  // The operation's place in its group's order. These are set before `attach`.

  std::shared_ptr<Sequence> sequence;  ///< Null for a message.
  std::uint64_t number = 0;            ///< Its position in `sequence`, from 1.
  /// Whether it uses its tensors outside the library's order: to copy them, or in several parts.
  bool has_copies_or_parts = false;
  /// Set if the start was deferred. Ready once the operation has been given to the library.
  StatePointer started;
  /// Set if earlier collectives with copies or parts were unfinished at its call. Ready once they
  /// have finished.
  StatePointer predecessors;
  /// Earlier operations that `complete` finishes too, if they are ready by then.
  std::vector<std::weak_ptr<Operation>> earlier;

 private:
  /// torch has changed the clock between versions.
  using WorkTime = decltype(c10d::WorkInfo::timeStarted);

  void observe(StatePointer state);
  void report();
  [[nodiscard]] bool can_order_streams() const noexcept;
  /// Completes torch's future once a torch stream waits for the operation.
  void complete_future_at_launch();
  /// Returns false if another thread has begun to complete torch's future.
  bool claim_future();
  /// What a failure means for the group: `SUCCESS` if the group is still usable.
  [[nodiscard]] c10d::ErrorType group_error() const noexcept;

  std::shared_ptr<GroupStatus> group_status_;
  std::optional<WorkTime> issued_;  ///< Set if the group times its operations.
  WorkTime ended_;
  std::uint64_t completion_key_ = 0;
  StatePointer state_;
  StatePointer future_order_;  ///< Set by `complete_future_at_launch`.
  Future<Status> status_;      ///< Valid for a receive.

  std::atomic<bool> is_in_background_ = false;
  std::atomic<bool> is_finished_ = false;
  std::atomic<bool> has_torch_future_ = false;
  std::atomic<bool> is_failure_shown_ = false;
  std::atomic<bool> is_reported_ = false;
  std::mutex mutex_;
  bool is_marked_ = false;  ///< Whether a thread has begun to complete torch's future.
  std::exception_ptr failure_;
  ErrorCode failure_code_ = ErrorCode::exception;
  c10::intrusive_ptr<c10::ivalue::Future> torch_future_;
  c10::intrusive_ptr<c10::ivalue::Future> result_future_;
};

using OperationPointer = std::shared_ptr<Operation>;

}  // namespace antiphon::torch_backend
