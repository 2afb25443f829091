#include <antiphon/group.hpp>
#include <antiphon/promise.hpp>
#include <antiphon/when.hpp>

#include "actors/api/arguments.hpp"
#include "actors/api/call.hpp"
#include "runtime/futures/completion_pool.hpp"

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

namespace antiphon {
namespace {

void check_batch(const Batch& batch, const Members& members) {
  Region read;
  Region written;
  for (const Batch::Send& send : batch.sends()) {
    check_buffer("data", send.data);
    if (send.to != no_rank) {
      check_rank("to", send.to, members.size());
      read.append(Region(send.data));
    }
  }
  for (const Batch::Receive& receive : batch.receives()) {
    check_buffer("data", receive.data);
    if (SourceFilter peers = any_source; find_sources(receive.from, members, peers)) {
      written.append(Region(receive.data));
    }
  }
  if (written.overlaps_itself() || written.overlaps(read)) {
    refuse_argument("the `data` of a receive overlaps other data of `batch`");
  }
}

/// The state of a batch's future. It listens to one of the batch's operations after the other. No
/// code of the user's is involved, so it completes on the thread that completes the last of them.
class BatchState final : public detail::ValueState<std::vector<Status>>,
                         public detail::Listener,
                         public detail::PoolTask,
                         public std::enable_shared_from_this<BatchState> {
 public:
  BatchState(std::shared_ptr<detail::Host> host, const Batch& batch)
      : ValueState(std::move(host)), statuses_(batch.receives().size()) {
    parts_.reserve(batch.receives().size() + batch.sends().size());
  }

  /// The receives must be added first.
  template <class T>
  void add(const Future<T>& part) noexcept {
    parts_.push_back(detail::Access::state(part));
  }
  void cancel_parts_and_wait() const noexcept {
    std::ranges::for_each(parts_, &State::cancel_and_wait);
  }

  /// Is called when all parts have been added, and again when the awaited part is ready.
  void notify() noexcept override {
    while (next_part_ < parts_.size()) {
      if (parts_[next_part_++]->subscribe(shared_from_this())) {
        return;
      }
    }
    const auto is_on_gpu = [](const auto& part) { return part->gpu_call() != nullptr; };
    if (std::ranges::any_of(parts_, &State::failed) && std::ranges::any_of(parts_, is_on_gpu)) {
      // On a completion thread, since requeuing a message waits for the GPU.
      CompletionPool::of(host()).submit(shared_from_this());
    } else {
      run();
    }
  }

 private:
  void run() noexcept override {
    std::exception_ptr error;
    try {
      detail::throw_first_failure(parts_);
      for (std::size_t index = 0; index < statuses_.size(); ++index) {
        statuses_[index] = static_cast<ValueState<Status>&>(*parts_[index]).take();
      }
      store(std::move(statuses_));
    } catch (...) {
      error = std::current_exception();
    }
    settle(std::move(error));
  }

  void interrupt(const std::shared_ptr<State>& /*self*/) override {
    std::ranges::for_each(parts_, &State::cancel);
  }

  detail::Continuation::Inputs parts_;
  std::size_t next_part_ = 0;
  std::vector<Status> statuses_;
};

}  // namespace

Future<std::vector<Status>> Group::batch_send_recv(const Batch& batch,
                                                   const CallOptions& options) const {
  try {
    named("batch_send_recv", [&] { check_batch(batch, *members_); });
  } catch (const Error& error) {
    return make_failed_future<std::vector<Status>>(error);
  }
  // A receive without a limit could hide the failure of another part for ever.
  CallOptions limits = options;
  limits.timeout = detail::Call::timeout_for(*this, options);
  auto state = std::make_shared<BatchState>(runtime_, batch);
  try {
    for (const Batch::Receive& each : batch.receives()) {
      state->add(recv(each.data, each.from, each.tag, limits));
    }
    for (const Batch::Send& each : batch.sends()) {
      state->add(send(each.data, each.to, each.tag, limits));
    }
  } catch (const std::bad_alloc&) {
    state->cancel_parts_and_wait();  // The caller unwinds, and may free their buffers.
    throw;
  }
  state->notify();
  return detail::Access::make<std::vector<Status>>(std::move(state));
}

}  // namespace antiphon
