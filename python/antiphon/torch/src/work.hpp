#pragma once

#include "operation.hpp"
#include "waiting.hpp"

#include <torch/csrc/distributed/c10d/Work.hpp>

#include <memory>

namespace antiphon::torch_backend {

using WorkPointer = c10::intrusive_ptr<c10d::Work>;

/// c10d's handle of an operation. If the handle is dropped, the operation goes on and keeps its
/// tensors. A receive whose wait was abandoned is cancelled, so that it takes no later message.
///
/// A completion thread is involved only if there is a torch future, a profiler or a copy to write
/// back. Otherwise the waiting thread does all the work.
class Work final : public c10d::Work {
 public:
  struct Description {
    int rank;
    c10d::OpType type;
    const char* title;  ///< For the profiler.
    TensorList results;
    std::shared_ptr<GroupStatus> group;
    /// A message has no deadline of its own. A wait cancels it after this time.
    std::chrono::milliseconds timeout = kNoTimeout;
  };

  /// The caller must attach a future to `operation()`.
  Work(Description description, TensorArguments tensors);
  /// The work of an operation that has already started.
  static WorkPointer of(Description description, const Future<void>& future,
                        TensorArguments tensors = {}) {
    auto work = c10::make_intrusive<Work>(std::move(description), std::move(tensors));
    work->operation_->attach(future);
    return work;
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
  c10::intrusive_ptr<c10::ivalue::Future> getFutureResult() override;
  /// In milliseconds.
  float getDuration() const override;
  std::uint64_t getSequencenumber() const override { return operation_->number; }
  // NOLINTBEGIN(modernize-use-override, readability-identifier-naming): only some versions have
  // them
  bool hasFutureResult() const { return true; }
  std::chrono::milliseconds getTimeout() const { return timeout_; }
  std::uint64_t getCompletionKey() const { return operation_->completion_key(); }
  // NOLINTEND(modernize-use-override, readability-identifier-naming)

 private:
  /// `wait_interruptibly` for the operation.
  bool wait_until(TimePoint deadline) const;
  /// When a wait without a timeout of its own cancels the operation.
  [[nodiscard]] TimePoint default_deadline() const;
  void wait_or_cancel(TimePoint deadline) const;
  void throw_failure() const;

  std::chrono::milliseconds timeout_;
  OperationPointer operation_;
  std::shared_ptr<Sequence> callback_sequence_;
  std::atomic<bool> is_stream_ordered_ = false;  ///< A wait has returned before the end.
  mutable std::atomic<bool> was_wait_abandoned_ = false;
};

}  // namespace antiphon::torch_backend
