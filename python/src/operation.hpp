#pragma once

#include "python/src/borrowed_arrays.hpp"
#include "python/src/results.hpp"

// Everything here needs the GIL.

namespace antiphon::python {

using StatePointer = std::shared_ptr<detail::State>;

/// The current exception, as a failure of `operation`. Rethrows one such as KeyboardInterrupt.
Error current_failure(const char* operation);

/// A library future of any type.
struct AnyFuture {
  AnyFuture() = default;
  template <class T>
  AnyFuture(const Future<T>& future) : state(detail::Access::state(future)), take(take_value<T>) {}

  /// A future that has failed with `error`, in the runtime of `other`, if there is one.
  static AnyFuture failed(const Error& error, const detail::State* other);

  StatePointer state;
  /// Takes the value of the ready state as a Python object, or throws its failure.
  nb::object (*take)(detail::State&) = nullptr;

 private:
  template <class T>
  static nb::object take_value(detail::State& ready) {
    [[maybe_unused]] auto value = static_cast<detail::ValueState<T>&>(ready).take();
    if constexpr (std::is_void_v<T>) {
      return nb::none();
    } else {
      return to_python(std::move(value));
    }
  }
};

/// One call from Python: the library's future, and the arrays that the call has borrowed. No method
/// runs Python code.
struct Operation : AnyFuture, std::enable_shared_from_this<Operation> {
  Operation();
  Operation(const Operation&) = delete;
  Operation& operator=(const Operation&) = delete;
  ~Operation();

  void attach(AnyFuture future) noexcept { static_cast<AnyFuture&>(*this) = std::move(future); }
  /// Returns whether the operation has completed. The first call that finds it so copies the
  /// outputs back, or requeues the message of a cancelled receive.
  bool finish() noexcept;
  /// Completes a deferred operation with `error`, without starting it.
  void fail(const Error& error);
  /// Logs a failure that the program has not seen, at most once.
  void report_unseen_failure();
  /// Has the dispatcher `finish` this operation, which has started, as soon as it completes.
  void watch();

  /// Whether any watched operation is unfinished.
  static bool any_watched() noexcept;
  /// Finishes the watched operations that have completed. A program that has seen a future complete
  /// may rely on all earlier outputs, so this runs before Python learns of any completion.
  static void finish_watched() noexcept;

  const char* name = "";
  BorrowedArrays arrays;
  std::vector<int> destinations;  ///< The ranks that it sends to.
  /// Set if the operation was deferred. `state` is null until the start, and this becomes ready in
  /// `finish`.
  StatePointer deferred_completion;
  /// A thread that waits runs such continuations itself, which saves waking another thread. Long
  /// ones would delay Ctrl-C.
  bool has_short_continuations = false;
  bool is_collective = false;
  bool is_batch_with_receives = false;
  bool is_finished = false;
  bool is_watched = false;
  bool is_failure_seen;
  bool requeues_message = false;  ///< Set by a cancellation, and cleared if that comes too late.
  std::size_t registry_index;
};

using OperationPointer = std::shared_ptr<Operation>;

class Queue;

/// The handle of an operation that a Python future holds. If the handle is dropped, the operation
/// goes on and keeps its arrays.
class OperationHandle {
 public:
  /// For an operation that has started without a queue. It keeps `owner` alive.
  explicit OperationHandle(AnyFuture future, nb::handle owner = {});
  OperationHandle(OperationPointer operation, std::shared_ptr<Queue> queue) noexcept
      : operation_(std::move(operation)), queue_(std::move(queue)) {}
  OperationHandle(OperationHandle&&) noexcept = default;
  OperationHandle& operator=(OperationHandle&&) = delete;
  ~OperationHandle();

  /// Whether the operation has completed. A cancellation can still requeue its message afterwards.
  [[nodiscard]] bool poll();
  /// Like `poll`, but once it has returned true, the message belongs to the program.
  [[nodiscard]] bool done();
  /// Returns whether the operation has completed in time.
  [[nodiscard]] bool wait(nb::handle timeout);

  /// Returns the value of a completed operation, or throws its failure.
  [[nodiscard]] nb::object value();
  [[nodiscard]] bool has_failed() const noexcept;
  /// Whether a completed operation has consumed a message.
  [[nodiscard]] bool has_message() const noexcept { return is_receive() && !has_failed(); }
  /// Suppresses the warning about a failure, now or later.
  void dismiss_failure() noexcept { operation_->is_failure_seen = true; }

  /// A receive fails, and its message can be received again, unless the program has seen it.
  void cancel();
  /// Cancels a receive, and waits until it has ended. Does nothing to other operations.
  void abandon_receive() noexcept;
  /// Has the dispatcher call `callback()` once the operation has completed.
  void notify(nb::object callback) const;
  /// Orders a CUDA stream after the operation. Empty if that is not on a GPU, or was deferred.
  [[nodiscard]] std::optional<OperationHandle> order(std::uintptr_t stream) const;

 private:
  /// The state that becomes ready when the operation has completed.
  [[nodiscard]] detail::State& completion() const noexcept;
  [[nodiscard]] bool is_receive() const noexcept;

  OperationPointer operation_;
  std::shared_ptr<Queue> queue_;  ///< Kept, so that later calls on the same key find the operation.
  nb::object value_;
  bool is_taking_ = false;
  bool is_seen_ = false;             ///< The program knows that the operation has completed.
  bool was_wait_abandoned_ = false;  ///< A wait has timed out, or was interrupted.
};

/// Starts an operation that belongs to no group. `start` converts the arguments, calls `copy_in`,
/// and then calls the library. If `start` throws, the operation fails with `outcome`.
OperationHandle start_operation(const char* name, std::optional<CallOutcome> outcome,
                                const std::function<AnyFuture(BorrowedArrays&)>& start);

}  // namespace antiphon::python
