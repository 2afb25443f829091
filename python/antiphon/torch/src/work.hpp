#pragma once

#include "operation.hpp"
#include "waiting.hpp"

#include <torch/csrc/distributed/c10d/Work.hpp>

#include <memory>

namespace antiphon::torch_backend {

using WorkPointer = c10::intrusive_ptr<c10d::Work>;

/// An operation, as c10d sees it. If it is dropped, the operation goes on and keeps its tensors;
/// but a receive whose wait was given up is cancelled, so that it takes no later message.
///
/// Only a future or the profiler makes another thread hear of the completion. Otherwise the thread
/// that waits does all the work.
class Work final : public c10d::Work {
 public:
  struct Description {
    int rank;
    c10d::OpType type;
    const char* title;  ///< For the profiler.
    TensorList results;
    /// For a message, which has no deadline: how long a wait lasts before it cancels that.
    Timeout patience = no_timeout;
  };

  /// The caller must attach a future to `operation()`.
  Work(Description description, Tensors tensors);
  template <class T>
  Work(Description description, Future<T> future, Tensors tensors)
      : Work(std::move(description), std::move(tensors)) {
    operation_->attach(std::move(future));
  }
  Work(const Work&) = delete;
  Work& operator=(const Work&) = delete;
  ~Work() override;

  [[nodiscard]] const OperationPointer& operation() const noexcept { return operation_; }
  /// The sequence for the callbacks of a collective's future, or null for any other work. Call it
  /// with the GIL.
  const std::shared_ptr<Sequence>& callback_sequence();

  bool isCompleted() override;
  bool isSuccess() const override;
  std::exception_ptr exception() const override;
  int sourceRank() const override;
  TensorList result() override;
  /// On a GPU and without a `timeout`, it only makes the current stream wait.
  bool wait(std::chrono::milliseconds timeout) override;
  void synchronize() override;
  void abort() override;
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override;

 private:
  /// `wait_attentively` for the operation.
  bool wait_until(TimePoint deadline) const;
  void wait_or_cancel(TimePoint deadline) const;
  void throw_failure() const;

  Timeout patience_;
  OperationPointer operation_;
  std::shared_ptr<Sequence> callback_sequence_;
  mutable std::atomic<bool> was_wait_abandoned_ = false;
};

}  // namespace antiphon::torch_backend
