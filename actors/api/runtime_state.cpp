#include "actors/api/runtime_state.hpp"

#include "actors/rank/membership/departure.hpp"
#include "runtime/futures/live_runtimes.hpp"
#include "runtime/system/out_of_memory.hpp"
#include "transport/nccl/library.hpp"
#include "transport/shm/heap.hpp"

#include <algorithm>
#include <chrono>

namespace antiphon::detail {
namespace {

/// How long continuations get to run when closing the links has used up the shutdown timeout. It is
/// spent only if one blocks, and lets a busy machine run those that do not.
constexpr std::chrono::milliseconds continuation_grace{500};

struct CloseState final : State {
  using State::State;
  Completion completion;
};

}  // namespace

RuntimeState::RuntimeState(RankConfig config)
    : world_(config.world),
      settings_(config.settings),
      transport_reason_(config.transport_reason),
      completion_pool_(config.completion_pool),
      log_(config.log),
      executor_(config.users_code),
      job_id_(config.job_id),
      joins_(config.joins, make_peer_name(job_id_ + static_cast<std::uint64_t>(world_->rank())),
             world_->rank(), log_),
      heap_(config.heap),
      loop_(config.clock, settings_.use_mailboxes, config.is_oversubscribed, config.is_throttled),
      system_(loop_, std::move(config)) {}

RuntimeState::~RuntimeState() { stop_actors(); }

std::string_view RuntimeState::transport_to(const Members& members, int rank) const noexcept {
  for (const auto& joined : members.joined_peers()) {
    if (joined->id == members.peer(rank)) {
      return joined->transport;
    }
  }
  return transport_to(members.peer(rank));
}

Error RuntimeState::post_error() const {
  if (fork_guard_.is_forked_child()) {
    return failure(ErrorCode::unsupported,
                   "this process is a forked child, and the runtime belongs to its parent");
  }
  return loop_.is_stopped() ? shutdown_error() : Error::from(out_of_memory_error());
}

void RuntimeState::cancel(const std::shared_ptr<Operation>& operation) {
  if (operation.use_count() > 0) {
    post(message::Cancel{operation});
  } else if (!fork_guard_.is_forked_child()) {
    loop_.post_and_wait([&] { send(system_.rank(), message::Cancel{operation}); });
  }
}

std::shared_ptr<void> RuntimeState::allocate(std::size_t bytes) {
  check_process();
  std::unique_lock lock(resources_mutex_);
  if (loop_.is_stopped()) {
    throw shutdown_error();
  }
  const auto heap = heap_;
  lock.unlock();
  return heap ? heap->allocate(bytes) : allocate_privately(bytes);
}

std::shared_ptr<ValueState<void>> RuntimeState::success() {
  return std::make_shared<ValueState<void>>(shared_from_this(), State::Ready{});
}

std::shared_ptr<const nccl::Library> RuntimeState::nccl() {
  const std::scoped_lock lock(resources_mutex_);
  if (!nccl_ && settings_.nccl) {
    try {
      nccl_ = std::make_shared<const nccl::Library>(settings_.nccl_library);
      log_.info("loaded NCCL " + (*nccl_)->version());
    } catch (const Error& error) {
      if (!settings_.nccl_library.empty()) {
        throw failure(error.code(), error.reason() + " (ANTIPHON_NCCL_LIBRARY or `nccl_library`)");
      }
      log_.warning(error.reason() + "; operations on GPUs are staged through host memory");
      nccl_ = nullptr;
    }
  }
  return nccl_.value_or(nullptr);
}

Diagnostics RuntimeState::diagnostics(bool with_records) {
  check_process();
  Diagnostics result;
  result.wants_records = with_records;
  if (loop_.post_and_wait([&] { send(system_.rank(), message::ReadDiagnostics{{}, &result}); })) {
    return result;
  }
  const std::scoped_lock lock(shutdown_mutex_);  // The thread that stops the loop may not be done.
  return last_diagnostics_;
}

void RuntimeState::warn(std::string text) {
  if (fork_guard_.is_forked_child()) {
    return;  // The parent reports it.
  }
  if (!has_shut_down_.load()) {
    log_.warning(text);
  } else if (settings_.log_level != LogLevel::off) {
    warn_on_stderr(world_->rank(), text);
  }
}

std::shared_ptr<State> RuntimeState::begin_shutdown(ShutdownReason reason) {
  auto closed = std::make_shared<CloseState>(shared_from_this());
  closed->completion.state = closed;
  if (!post(message::Close{{}, &closed->completion, reason})) {
    std::exchange(closed->completion.state, nullptr)->settle(nullptr);
  }
  return closed;
}

void RuntimeState::close_links(TimePoint deadline, ShutdownReason reason) noexcept {
  try {
    // Never without a limit, since such a wait may be refused inside a continuation.
    begin_shutdown(reason)->wait_until(
        std::min(deadline, TimePoint::clock::now() + std::chrono::years(1)));
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // What could not be delivered fails in `stop_actors`.
  }
}

// Unlike `shutdown`, this never waits for the loop without a limit: a signal handler may have
// called `exit` on the thread that holds the loop.
void RuntimeState::finish_at_exit() noexcept {
  if (const std::unique_lock lock{shutdown_mutex_, std::try_to_lock}) {
    close_links(settings_.shutdown_timeout.after(TimePoint::clock::now()),
                ShutdownReason::process_exit);
  }
}

void RuntimeState::shutdown(Timeout timeout, ShutdownReason reason) noexcept {
  const auto self = shared_from_this();
  if (fork_guard_.is_forked_child()) {
    // In a forked child the threads are gone, and the links are still the parent's.
    kept_in_child_ = self;
    return;
  }
  const TimePoint deadline = timeout.after(TimePoint::clock::now());
  {
    const std::scoped_lock lock(shutdown_mutex_);  // A second caller waits for the first.
    close_links(deadline, reason);
    stop_actors();
  }
  completion_pool_->stop(std::max(deadline, TimePoint::clock::now() + continuation_grace));
  has_shut_down_.store(true);
}

void RuntimeState::stop_actors() noexcept {
  if (loop_.is_stopped()) {
    return;
  }
  remove_live_runtime(*this);
  last_diagnostics_ = system_.stop();
  joins_.stop();
  const std::scoped_lock lock(resources_mutex_);
  heap_.reset();
}

}  // namespace antiphon::detail
