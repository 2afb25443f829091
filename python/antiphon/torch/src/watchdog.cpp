#include "watchdog.hpp"

#include <antiphon/cuda.hpp>

#include "waiting.hpp"

#include <c10/util/Exception.h>
#include <c10/util/env.h>
#include <torch/csrc/distributed/c10d/Utils.hpp>

#include <cstdio>
#include <cstdlib>
#include <deque>

namespace antiphon::torch_backend {
namespace {

/// The operations that streams wait for, in all groups.
class OrderedOperations {
 public:
  static OrderedOperations& all() {
    static auto& only = *new OrderedOperations();  // It is used at exit.
    return only;
  }

  void add(const Watchdog& owner, const std::shared_ptr<detail::State>& operation) {
    const std::scoped_lock lock(mutex_);
    while (!entries_.empty() && !pending(entries_.front())) {
      entries_.pop_front();
    }
    entries_.push_back({&owner, operation});
  }

  /// A null `owner` means all groups.
  void wait(const Watchdog* owner, TimePoint deadline) {
    std::unique_lock lock(mutex_);
    const std::deque<Entry> entries = entries_;
    lock.unlock();
    for (const Entry& entry : entries) {
      if (const auto operation = pending(entry);
          operation && (owner == nullptr || entry.owner == owner)) {
        wait_interruptibly(*operation, deadline);
      }
    }
  }

 private:
  struct Entry {
    const Watchdog* owner;
    std::weak_ptr<detail::State> operation;
  };

  static std::shared_ptr<detail::State> pending(const Entry& entry) {
    auto operation = entry.operation.lock();
    return operation && !operation->ready() ? operation : nullptr;
  }

  std::mutex mutex_;
  std::deque<Entry> entries_;
};

int async_error_handling() {
  const char* const name = "TORCH_NCCL_ASYNC_ERROR_HANDLING";
  const std::string value = c10::utils::get_env(name).value_or("3");
  TORCH_CHECK_VALUE(value.size() == 1 && value[0] >= '0' && value[0] <= '3', "antiphon: ", name,
                    " is \"", value, "\"; expected 0, 1, 2 or 3");
  return value[0] - '0';
}

}  // namespace

Watchdog::Watchdog(bool is_fault_tolerant)
    : mode_(static_cast<Mode>(async_error_handling())),
      has_blocking_waits_(c10d::getCvarBool({"TORCH_NCCL_BLOCKING_WAIT"}, is_fault_tolerant)) {}

void Watchdog::attach(const Group& group, GroupName name) {
  group_ = group;
  name_ = std::move(name);
}

std::shared_ptr<detail::State> Watchdog::order_after(
    Stream stream, const std::shared_ptr<detail::State>& operation, const char* title) {
  const auto on_failure = [self = shared_from_this(), title](const Error& error) {
    self->on_late_failure(title, error, "To catch such errors, set TORCH_NCCL_BLOCKING_WAIT=1.");
  };
  auto ordered = detail::Access::state(detail::order_after(stream, operation, on_failure));
  ordered->mark_observed();  // The operation itself reports a failure.
  return ordered;
}

void Watchdog::note_ordered(const std::shared_ptr<detail::State>& operation) const {
  OrderedOperations::all().add(*this, operation);
}

// No rank sends to this receive, since torch's tags have 32 bits. So it completes only by failing.
void Watchdog::watch_graphs() {
  const std::scoped_lock lock(mutex_);
  if (abort_listener_.valid() || is_stopped_) {
    return;
  }
  const auto on_failure = [self = shared_from_this()](const Result<Envelope>& result) {
    if (result.error().code() == ErrorCode::aborted) {
      self->on_late_failure("antiphon:a CUDA graph", result.error(),
                            "To continue regardless, set TORCH_NCCL_ASYNC_ERROR_HANDLING=2.");
    }
  };
  const Group& group = group_.value();
  abort_listener_ = group.with_timeout(no_timeout)
                        .discard(group.rank(), Tag{std::uint64_t{1} << 40U})
                        .then_result(on_failure);
}

void Watchdog::stop() {
  is_stopped_ = true;
  const std::scoped_lock lock(mutex_);
  if (abort_listener_.valid()) {
    std::exchange(abort_listener_, {}).cancel();
  }
}

void Watchdog::wait_for_ordered_operations() const {
  OrderedOperations::all().wait(this, TimePoint::max());
}

void Watchdog::wait_before_exit() {
  OrderedOperations::all().wait(nullptr, TimePoint::clock::now() + std::chrono::seconds(10));
}

void Watchdog::on_late_failure(const char* title, const Error& error,
                               const char* advice) const noexcept {
  if (is_stopped_ || is_exiting() || mode_ == Mode::no_handling) {
    return;
  }
  if (mode_ == Mode::clean_up_only) {
    group_->abort(c10::str(title, " failed on the GPU: ", error.reason()));
    return;
  }
  const std::string text = c10::str(error_text(name_, title, error),
                                    "\nantiphon: no call can raise this error any more. To keep "
                                    "the GPU from using an invalid tensor, the process ends. ",
                                    advice, "\n");
  std::fputs(text.c_str(), stderr);
  std::abort();
}

}  // namespace antiphon::torch_backend
