#include "actors/api/runtime_state.hpp"

#include "actors/ledger.hpp"
#include "actors/rank.hpp"
#include "runtime/futures/live_runtimes.hpp"
#include "transport/nccl/library.hpp"

#include <algorithm>
#include <thread>
#include <utility>

namespace antiphon::detail {
namespace {

/// What continuations get to hear of their failures in, when delivering has used up the timeout.
/// It is spent only if one blocks, and is long enough for a busy machine to run those that do not.
constexpr std::chrono::milliseconds continuation_grace{500};

}  // namespace

/// Keeps the troupe and the heap from being torn down, if they are still there.
class RuntimeState::Visit {
 public:
  explicit Visit(RuntimeState& engine) noexcept : runtime_(engine) { engine.visits_.fetch_add(1); }
  Visit(const Visit&) = delete;
  Visit& operator=(const Visit&) = delete;
  ~Visit() { runtime_.visits_.fetch_sub(1, std::memory_order_release); }

  explicit operator bool() const noexcept {
    return !runtime_.sealed_.load() && !runtime_.fork_guard_.is_forked_child();
  }

 private:
  RuntimeState& runtime_;
};

RuntimeState::RuntimeState(RankConfig config)
    : world_(config.world),
      settings_(config.settings),
      transports_(static_cast<std::size_t>(world_->size())),
      transport_reason_(config.transport_reason),
      users_code_(config.users_code),
      completion_pool_(config.completion_pool),
      loop_(config.clock, config.is_oversubscribed),
      journal_(loop_, config.log, std::exchange(config.trace, std::nullopt)),
      heap_(config.heap),
      troupe_(std::make_unique<RankSystem>(loop_, ledger_, std::move(config))) {
  for (int peer = 0; std::string_view & name : transports_) {
    name = troupe_->transport_to(peer++);
  }
}

RuntimeState::~RuntimeState() { tear_down(); }

std::shared_ptr<void> RuntimeState::allocate(std::size_t bytes) {
  if (const Visit visit{*this}) {
    return heap_ ? heap_->allocate(bytes) : allocate_privately(bytes);
  }
  throw refusal();
}

std::shared_ptr<ValueState<void>> RuntimeState::success() noexcept {
  return insist(
      [&] { return std::make_shared<ValueState<void>>(shared_from_this(), State::Ready{}); });
}

std::shared_ptr<const nccl::Library> RuntimeState::nccl() {
  const std::scoped_lock lock(nccl_mutex_);
  if (!nccl_ && settings_.nccl) {
    try {
      nccl_ = std::make_shared<const nccl::Library>(settings_.nccl_library);
      journal_.log().info("loaded NCCL " + (*nccl_)->version());
    } catch (const Error& error) {
      if (!settings_.nccl_library.empty()) {
        throw failure(error.code(), error.reason() + " (ANTIPHON_NCCL_LIBRARY or `nccl_library`)");
      }
      journal_.log().warning(error.reason() +
                             "; operations on GPUs are staged through host memory");
      nccl_ = nullptr;
    }
  }
  return nccl_.value_or(nullptr);
}

Error RuntimeState::refusal() const {
  return fork_guard_.is_forked_child()
             ? failure(ErrorCode::unsupported,
                       "this process is a forked child, and the runtime belongs to its parent")
             : Rank::shutdown_error();
}

void RuntimeState::post(AnyOperation operation) {
  if (const Visit visit{*this}) {
    troupe_->post(std::move(operation));
  } else if (const Operation& base = base_of(operation); !base.answered) {
    base.state->settle(failure_of(base, refusal()));
  }
}

bool RuntimeState::send_at_once(const Postcard& postcard) {
  const Visit visit{*this};
  return visit && troupe_->send_at_once(postcard);
}

void RuntimeState::cancel(AnyOperation operation) {
  if (const Visit visit{*this}) {
    troupe_->cancel(std::move(operation));
  }
}

bool RuntimeState::take_back(const Operation& receive, int rank, Tag tag, std::uint64_t arrival,
                             std::span<const Buffer> parts) noexcept try {
  const Visit visit{*this};
  if (visit && rank != no_rank) {
    const std::vector<ConstBuffer> data(parts.begin(), parts.end());
    const EnvelopeHeader header =
        envelope_of(FrameKind::letter, receive.context, receive.base_context, tag, data);
    StoredFrame letter({object_bytes(header), envelope_body(data, /*with_data=*/true)});
    troupe_->take_back(std::make_shared<ReturnedLetter>(
        ReturnedLetter{receive.team->peer(rank), arrival, std::move(letter)}));
  }
  return static_cast<bool>(visit);
} catch (const std::bad_alloc&) {
  return false;
}

void RuntimeState::abort(std::shared_ptr<const Members> team, Context context, const Error& error) {
  if (const Visit visit{*this}) {
    troupe_->abort(std::move(team), context, error);
  }
}

template <class Look>
void RuntimeState::inspect(Look look) {
  check_process();
  if (const Visit visit{*this}) {
    loop_.inspect(look);
    return;
  }
  const std::scoped_lock lock(shutdown_mutex_);  // Whoever has sealed it may still be at work.
  look();
}

Counters RuntimeState::counters() {
  Counters counters;
  inspect([&] { counters = journal_.counters(); });
  return counters;
}

std::vector<OperationRecord> RuntimeState::flight_record() {
  std::vector<OperationRecord> records;
  inspect([&] {
    records = journal_.recent();
    const auto ended = std::ssize(records);
    for (const AnyOperation& operation : ledger_.pending()) {
      records.push_back(base_of(operation).record().for_users(loop_.clock().now()));
    }
    std::ranges::sort(records.begin() + ended, records.end(), {}, &OperationRecord::started);
  });
  return records;
}

void RuntimeState::run_users_code(std::function<void()> task) {
  users_code_ ? users_code_.submit(std::move(task)) : completion_pool_->submit(std::move(task));
}

void RuntimeState::resume(std::weak_ptr<Job> job) {
  if (const Visit visit{*this}) {
    troupe_->resume(std::move(job));
  }
}

void RuntimeState::warn(std::string text) {
  if (fork_guard_.is_forked_child()) {
    return;  // The parent reports it.
  }
  if (!has_shut_down_.load()) {
    journal_.log().warning(text);
  } else if (settings_.log_level != LogLevel::off) {
    warn_on_stderr(world_->rank(), text);
  }
}

std::shared_ptr<State> RuntimeState::begin_shutdown(ShutdownReason reason) {
  auto closed = std::make_shared<State>(shared_from_this());
  troupe_->close(closed, reason);
  return closed;
}

void RuntimeState::close_links(TimePoint deadline, ShutdownReason reason) noexcept {
  try {
    if (!sealed_.load()) {
      // Never without a limit: such a wait may be refused inside a continuation.
      begin_shutdown(reason)->wait_until(
          std::min(deadline, TimePoint::clock::now() + std::chrono::years(1)));
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // What could not be delivered fails in `tear_down`, which is how its owner hears of it.
  }
}

// Unlike `shutdown`, it never waits for the loop without a limit: `exit` may have been called by a
// signal handler on the thread that holds the loop.
void RuntimeState::finish_at_exit() noexcept {
  if (const std::unique_lock lock{shutdown_mutex_, std::try_to_lock}) {
    ledger_.stop_completing();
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
    tear_down();
  }
  completion_pool_->stop(std::max(deadline, TimePoint::clock::now() + continuation_grace));
  has_shut_down_.store(true);
}

void RuntimeState::tear_down() noexcept {
  if (sealed_.exchange(true)) {
    return;
  }
  remove_live_runtime(*this);
  while (visits_.load() > 0) {
    std::this_thread::yield();
  }
  loop_.stop();
  troupe_.reset();
  heap_.reset();
  journal_.close();
  loop_.notify_listeners();
}

}  // namespace antiphon::detail
