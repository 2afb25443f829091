#include "actors/collectives/errand.hpp"

#include <antiphon/error.hpp>

#include "actors/custody.hpp"
#include "runtime/kernels/float_mode.hpp"
#include "runtime/system/insist.hpp"

namespace antiphon {

void Errand::load(const Processor& processor, Bytes left, Bytes right) {
  constexpr std::size_t alignment = detail::CustomReduction::alignment;
  const std::size_t room = round_up(left.size(), alignment);
  const MutableBytes memory = memory_for(processor, (2 * room) + alignment);
  left_ = memory.subspan(-address_of(memory) % alignment, left.size());
  right_ = {left_.data() + room, right.size()};
  processor.copy(left_.data(), left);
  processor.copy(right_.data(), right);
  if (Gpu* const gpu = processor.gpu()) {
    loaded_.emplace(*gpu, processor.stream());
  }
}

MutableBytes Errand::memory_for(const Processor& processor, std::size_t bytes) {
  if (processor.gpu() == nullptr) {
    return memory_.get(processor, bytes);
  }
  if (pinned_.empty() || pinned_.back().bytes().size() < bytes) {
    pinned_.emplace_back(*processor.gpu(), bytes);
  }
  return pinned_.back().bytes();
}

void Errand::start(std::shared_ptr<Operation> operation, std::weak_ptr<Job> job) {
  {
    const std::scoped_lock lock(mutex_);
    is_out_ = true;
  }
  offstage_.run_users_code([this, operation = std::move(operation), job = std::move(job)] {
    run(operation);
    offstage_.resume(job);
  });
}

void Errand::run(const std::shared_ptr<Operation>& operation) {
  std::unique_lock lock(mutex_);
  if (!reduction_) {
    return;
  }
  const Custody custody(operation);
  const auto reduction = reduction_;
  lock.unlock();
  std::exception_ptr thrown = combine(*reduction);
  const std::scoped_lock back(mutex_);
  is_out_ = false;
  thrown_ = std::move(thrown);
}

std::exception_ptr Errand::combine(const detail::CustomReduction& reduction) noexcept {
  const char* culprit = "";
  try {
    if (loaded_) {
      loaded_->wait();
    }
    culprit = "a custom reduction threw: ";
    const DefaultFloatMode float_mode;
    reduction.combine(left_.data(), right_.data(), left_.size() / reduction.type.size());
    return nullptr;
  } catch (...) {
    const Error error = Error::from(std::current_exception());
    return insist(
        [&] { return std::make_exception_ptr(Error(error.code(), "", culprit + error.reason())); });
  }
}

std::optional<Bytes> Errand::result() {
  const std::scoped_lock lock(mutex_);
  if (thrown_) {
    std::rethrow_exception(thrown_);
  }
  return is_out_ ? std::nullopt : std::optional<Bytes>(left_);
}

void Errand::dismiss() {
  const std::scoped_lock lock(mutex_);
  // The function's destructor is a user's code too.
  auto farewell = insist([this] { return std::function<void()>([reduction = reduction_] {}); });
  reduction_.reset();
  offstage_.run_users_code(std::move(farewell));
}

}  // namespace antiphon
