#include "operation.hpp"

#include "waiting.hpp"

namespace antiphon::torch_backend {

// Escapes the text, since Python decodes it as UTF-8 and a peer's reason may hold any bytes.
std::exception_ptr as_torch_error(std::string_view text) {
  constexpr std::string_view digits = "0123456789abcdef";
  std::string escaped = "antiphon: ";
  for (const char character : text) {
    const auto byte = static_cast<unsigned char>(character);
    if (byte >= 0x80) {
      escaped += {'\\', 'x', digits[byte / 16U], digits[byte % 16U]};
    } else {
      escaped += character;
    }
  }
  return std::make_exception_ptr(c10::DistBackendError({__func__, __FILE__, __LINE__}, escaped));
}

Operation::~Operation() {
  if (!state_ || !state_->ready() || is_failure_shown_) {
    return;
  }
  // The library logs the failure of a state that is destroyed unread. `state_` has been read, so
  // the failure is put into a new state.
  if (const std::exception_ptr& failure = state_->exception() ? state_->exception() : failure_) {
    detail::State unread(state_->host());
    unread.settle(failure);
  }
}

void Operation::attach(const Future<void>& future) { observe(detail::Access::state(future)); }

void Operation::attach(Future<Status> future) {
  status_ = std::move(future);
  observe(detail::Access::state(status_));
}

void Operation::observe(StatePointer state) {
  state_ = std::move(state);
  if (end_profile || tensors.has_copies_to_write_back()) {
    complete_in_background();
  }
}

void Operation::finish() {
  const std::scoped_lock lock(mutex_);
  if (is_finished_) {
    return;
  }
  try {
    if (state_->exception()) {
      std::rethrow_exception(state_->exception());
    }
    tensors.copy_back();
  } catch (const std::exception& error) {
    failure_ = as_torch_error(error.what());
  }
  if (end_profile) {
    end_profile();
  }
  is_finished_ = true;
}

bool Operation::is_finished() const noexcept {
  if (!state_->ready() || (predecessors && !predecessors->ready())) {
    return false;
  }
  return is_finished_ || !tensors.has_copies_to_write_back() || state_->exception();
}

std::exception_ptr Operation::complete() {
  finish();
  for (const auto& each : earlier) {
    if (const auto other = each.lock(); other && other->state_->ready()) {
      other->finish();
      if (other->has_torch_future_ && !is_exiting()) {
        other->torch_future_->wait();  // Another thread completes it, and runs its callbacks.
      }
    }
  }
  if (has_torch_future_) {
    std::unique_lock lock(mutex_);
    const bool marks = !std::exchange(is_marked_, true);
    lock.unlock();  // The future's callbacks may use the work.
    if (!marks) {
      torch_future_->wait();
    } else if (failure_) {
      is_failure_shown_ = true;
      torch_future_->setError(failure_);
    } else {
      torch_future_->markCompleted(results);
    }
  }
  return failure_;
}

void Operation::complete_in_background() {
  if (is_in_background_.exchange(true)) {
    return;
  }
  const auto task = [self = shared_from_this()] {
    mark_completion_thread();
    // The shutdown at exit fails every pending operation. A daemon thread that waits for torch's
    // future must stay asleep then, for the reason that `wait_interruptibly` gives.
    if (!is_exiting() || !self->state_->exception()) {
      self->complete();
    }
  };
  static_cast<void>(when_ready({state_}, task));
}

bool Operation::is_complete() const noexcept {
  return is_finished() && (!has_torch_future_ || torch_future_->completed());
}

std::exception_ptr Operation::take_failure() {
  std::exception_ptr failure = complete();
  if (failure) {
    is_failure_shown_ = true;
  }
  return failure;
}

c10::intrusive_ptr<c10::ivalue::Future> Operation::torch_future() {
  {
    const std::scoped_lock lock(mutex_);
    if (!torch_future_) {
      const c10::Device device = tensors.device();
      torch_future_ = c10::make_intrusive<c10::ivalue::Future>(
          c10::ListType::ofTensors(),
          device.is_cuda() ? std::vector{device} : std::vector<c10::Device>());
      has_torch_future_ = true;
    }
  }
  state_->ready() ? static_cast<void>(complete()) : complete_in_background();
  return torch_future_;
}

}  // namespace antiphon::torch_backend
