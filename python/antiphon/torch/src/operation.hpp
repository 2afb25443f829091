#pragma once

#include "sequence.hpp"
#include "tensors.hpp"

#include <ATen/core/ivalue.h>

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>

namespace antiphon::torch_backend {

using StatePointer = std::shared_ptr<detail::State>;

/// The `DistBackendError` with `text`.
std::exception_ptr as_torch_error(std::string_view text);

/// A collective or a message, with its tensors. It outlives a `Work` that is dropped early.
///
/// After the library's future is ready, `finish` copies the results back, and `complete` also
/// completes torch's future. Any number of threads may call them.
class Operation : public std::enable_shared_from_this<Operation> {
 public:
  Operation(TensorList outputs, Tensors borrowed)
      : results(std::move(outputs)), tensors(std::move(borrowed)) {}
  Operation(const Operation&) = delete;
  Operation& operator=(const Operation&) = delete;
  /// Has the library log a failure that the program was never shown.
  ~Operation();

  /// Gives the operation the library's future, once, before any call below.
  void attach(const Future<void>& future);
  void attach(Future<Status> future);
  [[nodiscard]] const StatePointer& state() const noexcept { return state_; }

  void finish();
  /// Whether the tensors hold their final values.
  [[nodiscard]] bool is_finished() const noexcept;
  /// Returns the failure, if there is one. It may run the callbacks of torch's future.
  std::exception_ptr complete();
  /// Has a completion thread call `complete`, and keeps the operation alive until then.
  void complete_in_background();
  /// Whether nothing is left to wait for: torch's future, if any, has completed too.
  [[nodiscard]] bool is_over() const noexcept;

  /// Like `complete`, for a caller that shows the failure to the program.
  std::exception_ptr take_failure();
  /// The sender, for a receive that has succeeded.
  [[nodiscard]] int source() { return status_.get().source; }
  [[nodiscard]] bool is_receive() const noexcept { return status_.valid(); }

  c10::intrusive_ptr<c10::ivalue::Future> torch_future();
  [[nodiscard]] bool has_torch_future() const noexcept { return has_torch_future_; }

  const TensorList results;
  const Tensors tensors;
  std::function<void()> end_profile;

  // The operation's place among the others of its group, which `Scheduler` sets before `attach`.

  std::shared_ptr<Sequence> sequence;  ///< Null for a message.
  std::uint64_t number = 0;            ///< In `sequence`.
  /// Whether it uses its tensors outside its turn in the library: for copies, or for its parts.
  bool is_staged = false;
  /// For an operation whose start had to wait: ready once it has been given to the library.
  StatePointer started;
  /// If there are earlier collectives that its turn does not cover: ready once they have finished.
  StatePointer predecessors;
  /// Earlier operations that the program must see as complete together with this one, if they are
  /// ready by then.
  std::vector<std::weak_ptr<Operation>> earlier;

 private:
  void observe(StatePointer state);

  StatePointer state_;
  Future<Status> status_;  ///< Of a receive.

  std::atomic<bool> is_in_background_ = false;
  std::atomic<bool> is_finished_ = false;
  std::atomic<bool> has_torch_future_ = false;
  std::atomic<bool> is_failure_shown_ = false;
  std::mutex mutex_;
  bool is_marked_ = false;
  std::exception_ptr failure_;
  c10::intrusive_ptr<c10::ivalue::Future> torch_future_;
};

using OperationPointer = std::shared_ptr<Operation>;

}  // namespace antiphon::torch_backend
