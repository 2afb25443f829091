#include "actors/collectives/errand.hpp"

#include <antiphon/error.hpp>

#include "actors/kernels/float_mode.hpp"
#include "runtime/insist.hpp"

#include <utility>

namespace antiphon {

void Errand::load(Bytes left, Bytes right) {
  constexpr std::size_t alignment = detail::CustomReduction::alignment;
  const std::size_t room = round_up(left.size(), alignment);
  const MutableBytes memory = memory_.memory((2 * room) + alignment);
  left_ = memory.subspan(-address_of(memory) % alignment, left.size());
  right_ = {left_.data() + room, right.size()};
  copy_bytes(left_.data(), left);
  copy_bytes(right_.data(), right);
}

void Errand::start(const std::shared_ptr<Errand>& self, std::weak_ptr<Job> job) {
  {
    const std::scoped_lock lock(self->mutex_);
    self->phase_ = Phase::queued;
  }
  self->offstage_.run_users_code([self, job = std::move(job)] {
    self->run();
    self->offstage_.resume(job);
  });
}

void Errand::run() {
  std::unique_lock lock(mutex_);
  std::exception_ptr thrown;
  if (const auto reduction = reduction_) {
    phase_ = Phase::running;
    lock.unlock();
    try {
      const DefaultFloatMode float_mode;
      reduction->combine(left_.data(), right_.data(), left_.size() / reduction->type.size());
    } catch (...) {
      const Error error = Error::from(std::current_exception());
      thrown = insist([&] {
        return std::make_exception_ptr(
            Error(error.code(), "", "a custom reduction threw: " + error.reason()));
      });
    }
  } else {
    return;
  }
  lock.lock();
  phase_ = Phase::idle;
  thrown_ = std::move(thrown);
  if (detail::State* state = held_back_) {
    lock.unlock();
    state->settle(std::move(answer_));
  }
}

std::optional<Bytes> Errand::result() {
  const std::scoped_lock lock(mutex_);
  if (thrown_) {
    std::rethrow_exception(thrown_);
  }
  return phase_ == Phase::idle ? std::optional<Bytes>(left_) : std::nullopt;
}

bool Errand::dismiss(detail::State& state, const std::exception_ptr& failure) {
  const std::scoped_lock lock(mutex_);
  // The function's destructor is a user's code too.
  auto farewell = insist([this] { return std::function<void()>([reduction = reduction_] {}); });
  reduction_.reset();
  offstage_.run_users_code(std::move(farewell));
  if (phase_ == Phase::running) {
    held_back_ = &state;
    answer_ = failure;
  }
  return phase_ == Phase::running;
}

}  // namespace antiphon
