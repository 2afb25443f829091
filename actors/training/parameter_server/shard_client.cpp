#include "actors/training/parameter_server/shard_client.hpp"

#include <antiphon/parameter_server/server.hpp>
#include <antiphon/promise.hpp>
#include <antiphon/when.hpp>

#include "actors/training/parameter_server/continue_with.hpp"
#include "actors/training/parameter_server/layout.hpp"
#include "actors/training/parameter_server/record.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>
#include <random>
#include <utility>

namespace antiphon::ps::internal {
namespace {

constexpr std::chrono::nanoseconds first_backoff = std::chrono::milliseconds(1);
constexpr std::chrono::nanoseconds max_backoff = std::chrono::milliseconds(100);
/// With two replicas, a call that gets no answer in this time tries the other replica, in case the
/// primary is frozen. The time doubles for each round, so that a slow call still gets through.
constexpr std::chrono::nanoseconds first_attempt_timeout = std::chrono::seconds(2);

WorkerId random_worker_id() {
  std::random_device random;
  return (WorkerId{random()} << 32U) | random();
}

/// The user has never seen the numbers of the parameter server's methods.
std::string without_method_number(std::string reason, rpc::Method called) {
  const std::string words = fmt::format(" of method {}", called.value);
  if (const std::size_t position = reason.find(words); position != std::string::npos) {
    reason.erase(position, words.size());
  }
  return reason;
}

/// Throws one error for all of `calls` that have failed. All have completed.
void throw_shard_failures(std::vector<Future<void>>& calls) {
  std::optional<Error> first;
  std::vector<int> shards;
  std::optional<CallOutcome> outcome;
  for (Future<void>& call : calls) {
    if (const Result<void> result = call.result(); !result) {
      const Error& error = result.error();
      shards.insert(shards.end(), error.ranks().begin(), error.ranks().end());
      outcome = !first || outcome == error.outcome() ? error.outcome() : CallOutcome::unknown;
      if (!first || first->code() == ErrorCode::cancelled) {
        first = error;
      }
    }
  }
  if (first) {
    std::string reason = first->reason();
    if (shards.size() > 1) {
      reason += fmt::format("; the call has failed on shards {}", fmt::join(shards, ", "));
    }
    throw Error(first->code(), first->operation(), std::move(reason), std::move(shards), outcome);
  }
}

/// Succeeds when `call` has completed. A failure stays in `call`.
Future<void> ending_of(Future<void>& call) {
  return call.then_result([](const Result<void>& /*result*/) {});
}

/// Completes when all of `calls` have. `when_all` would not run on the executor.
Future<void> wait_in_turn(const std::shared_ptr<std::vector<Future<void>>>& calls, std::size_t next,
                          const Executor& executor) {
  if (next == calls->size()) {
    throw_shard_failures(*calls);
    return make_ready_future();
  }
  return continue_with(ending_of((*calls)[next]), executor, [=](const Result<void>& /*result*/) {
    return wait_in_turn(calls, next + 1, executor);
  });
}

}  // namespace

/// Sends one `ShardCall` as often as necessary. The server recognises a push that comes twice.
class ShardClient::Attempts : public std::enable_shared_from_this<Attempts> {
 public:
  Attempts(std::shared_ptr<ShardClient> client, ShardCall call) noexcept
      : client_(std::move(client)), call_(std::move(call)) {}
  Attempts(const Attempts&) = delete;
  Attempts& operator=(const Attempts&) = delete;
  ~Attempts() { finish(/*is_acknowledged=*/false); }

  Future<void> send() {
    const rpc::Channel channel = prepare();
    CallOptions limits{.deadline = call_.deadline, .stop_token = call_.stop_token};
    if (client_->options_.replicas > 1 && call_.method != method::checkpoint) {
      limits.timeout = attempt_timeout_;
    }
    Parts request = parts(header_);
    if (call_.method == method::lost_updates) {
      request.add(all_progress_);
    } else {
      request.add(call_.keys);
    }
    if (method::is_push(call_.method)) {
      request.add(call_.gradients);
    }
    if (call_.on_message) {
      return after(channel.call(call_.method, std::move(request), limits));
    }
    return after(channel.call_into(call_.reply, call_.method, std::move(request), limits));
  }

 private:
  /// Brings the header up to date, and chooses the replica.
  rpc::Channel prepare() {
    ShardClient& client = *client_;
    const std::scoped_lock lock(client.mutex_);
    header_ = client.header_for(call_.shard);
    header_.table = call_.table;
    if (method::is_push(call_.method) || call_.method == method::pull) {
      header_.progress = client.progress(call_.table, call_.shard);
      header_.progress.step = call_.step;
    } else if (call_.method == method::lost_updates) {
      all_progress_.clear();
      for (std::size_t table = 0; table < client.tables_.size(); ++table) {
        all_progress_.push_back(client.progress(table, call_.shard));
      }
    }
    if (replica_ < 0) {
      replica_ = client.primaries_[static_cast<std::size_t>(call_.shard)];
    }
    const int server = (call_.shard * client.options_.replicas) + replica_;
    return client.channels_[static_cast<std::size_t>(server)];
  }

  template <class T>
  Future<void> after(Future<T> attempt) {
    return continue_with(std::move(attempt), client_->options_.executor,
                         [self = shared_from_this()](const Result<T>& result) {
                           return result ? self->succeed(result.value())
                                         : self->repeat_or_throw(result.error());
                         });
  }

  Future<void> succeed(const Message& reply) {
    call_.on_message(reply);
    return succeed(Status());
  }
  Future<void> succeed(const Status& /*status*/) {
    finish(/*is_acknowledged=*/true);
    if (has_failed_) {
      const std::scoped_lock lock(client_->mutex_);
      client_->primaries_[static_cast<std::size_t>(call_.shard)] = replica_;
    }
    if (call_.on_success) {
      call_.on_success();
    }
    return make_ready_future();
  }

  Future<void> repeat_or_throw(const Error& error) {
    const ErrorCode code = error.code();
    const int replicas = client_->options_.replicas;
    has_failed_ = true;
    if (code == ErrorCode::unsupported &&
        error.reason().ends_with(fmt::format("no handler for method {}", call_.method.value))) {
      give_up(code, "the server answers calls, but it is not a parameter server", error.outcome());
    }
    if (!is_transient(code)) {
      give_up(code, error.reason(), error.outcome());
    }
    may_have_run_ = may_have_run_ || error.outcome() != CallOutcome::not_executed;
    if (call_.stop_token.stop_requested()) {
      give_up(ErrorCode::cancelled, "cancelled", CallOutcome::not_executed);
    }
    // A rank never returns to its group, though `redirect` may replace a lost server that has no
    // replica. A server that stops gives `peer_left` too, but only once: the next attempt waits for
    // another server on that rank.
    const bool is_gone =
        client_->is_on_group_ && error.outcome() != CallOutcome::handler_failed &&
        (code == ErrorCode::peer_left || (code == ErrorCode::peer_lost && replicas > 1));
    gone_in_a_row_ = is_gone ? gone_in_a_row_ + 1 : 0;
    if (gone_in_a_row_ == 3 * replicas) {
      give_up(code, error.reason(), CallOutcome::not_executed);
    }
    if (code != ErrorCode::timeout || last_reason_.empty()) {
      last_reason_ = error.reason();
    }
    const TimePoint now = client_->timer_.now();
    if (now >= call_.deadline) {
      const char* hint = may_have_run_ && may_wait_for_workers()
                             ? "; the step may be waiting for other workers"
                             : "";
      give_up(ErrorCode::timeout, "no answer before the deadline: " + last_reason_ + hint,
              CallOutcome::not_executed);
    }
    if (code == ErrorCode::timeout) {
      attempt_timeout_ *= 2;
    }
    if (code != too_many_waiting) {
      replica_ = (replica_ + 1) % replicas;
    }
    const TimePoint time = std::min(call_.deadline, now + backoff_);
    backoff_ = std::min(2 * backoff_, max_backoff);
    // If the caller has cancelled, or the runtime has shut down, the sleep fails.
    return continue_with(client_->timer_.sleep_until(time), client_->options_.executor,
                         [self = shared_from_this()](const Result<void>& slept) {
                           if (!slept) {
                             self->give_up(slept.error().code(), slept.error().reason(),
                                           CallOutcome::not_executed);
                           }
                           return self->send();
                         });
  }

  [[nodiscard]] bool may_wait_for_workers() const noexcept {
    if (call_.method == method::push) {
      return client_->consistency_ == Consistency::synchronous;
    }
    return (call_.method == method::pull || call_.method == method::push_pull) &&
           client_->counts_steps();
  }

  [[noreturn]] void give_up(ErrorCode code, const std::string& reason,
                            std::optional<CallOutcome> outcome) {
    finish(/*is_acknowledged=*/false);
    if (may_have_run_ && outcome != CallOutcome::handler_failed) {
      outcome = CallOutcome::unknown;
    }
    const std::string table =
        method::is_on_table(call_.method)
            ? fmt::format("table \"{}\", ", client_->tables_[call_.table].name)
            : std::string();
    throw Error(code, call_.operation,
                fmt::format("{}shard {}: {}", table, call_.shard,
                            without_method_number(reason, call_.method)),
                {call_.shard}, outcome);
  }

  void finish(bool is_acknowledged) {
    if (method::is_push(call_.method) && !std::exchange(is_finished_, true)) {
      client_->finish_push(call_, is_acknowledged);
    }
  }

  std::shared_ptr<ShardClient> client_;
  ShardCall call_;
  CallHeader header_;
  std::vector<Progress> all_progress_;
  int replica_ = -1;
  int gone_in_a_row_ = 0;
  bool has_failed_ = false;
  bool may_have_run_ = false;
  bool is_finished_ = false;
  std::string last_reason_;
  std::chrono::nanoseconds backoff_ = first_backoff;
  std::chrono::nanoseconds attempt_timeout_ = first_attempt_timeout;
};

ShardClient::ShardClient(std::vector<rpc::Channel> channels, const Timer& timer,
                         WorkerOptions options, bool is_on_group)
    : id_(random_worker_id()),
      timer_(timer),
      options_(std::move(options)),
      is_on_group_(is_on_group),
      channels_(std::move(channels)),
      primaries_(channels_.size() / static_cast<std::size_t>(options_.replicas)) {}

ShardClient::~ShardClient() {
  // Other channels close their connections, which tells the servers as well.
  if (!is_on_group_ || options_.read_only) {
    return;
  }
  try {
    for (int server = 0; const rpc::Channel& channel : channels_) {
      const auto header = std::make_shared<CallHeader>(header_for(server++ / options_.replicas));
      static_cast<void>(channel.call_into({}, method::leave, parts(*header))
                            .via(options_.executor)
                            .then_result([header](const Result<Status>& /*result*/) {}));
    }
  } catch (...) {  // NOLINT(bugprone-empty-catch): the servers then wait for `worker_timeout`
  }
}

CallHeader ShardClient::header_for(int shard) const noexcept {
  return {.progress = {.worker = id_},
          .layout = layout_,
          .shard = shard,
          .shards = shards(),
          .replicas = options_.replicas};
}

Future<void> ShardClient::join() {
  std::vector<ShardCall> calls = to_all_shards(
      make_call("ps::connect", options_.read_only ? method::join_read_only : method::join, {}));
  for (ShardCall& call : calls) {
    call.on_message = [this, shard = call.shard](const Message& reply) {
      try {
        on_joined(reply);
      } catch (const Error& error) {
        throw Error(error.code(), "ps::connect", fmt::format("shard {}: {}", shard, error.reason()),
                    {shard});
      }
    };
  }
  return run(std::move(calls));
}

void ShardClient::on_joined(const Message& reply) {
  const std::scoped_lock lock(mutex_);
  RecordReader reader(reply.part<std::byte>());
  const auto layout = reader.read<std::uint64_t>();
  std::string layout_text = reader.read_text();
  const bool is_first = tables_.empty();
  if (!is_first && layout != layout_) {
    fail(ErrorCode::mismatch, "the server has different tables or settings than another shard's: " +
                                  describe_difference(layout_text, layout_text_));
  }
  layout_ = layout;
  layout_text_ = std::move(layout_text);
  consistency_ = reader.read<Consistency>();
  for (std::size_t table = 0; !reader.at_end(); ++table) {
    TableShape shape{reader.read_text(), reader.read<std::uint64_t>(),
                     reader.read<std::uint64_t>()};
    if (is_first) {
      tables_.push_back(std::move(shape));
      next_steps_.push_back(0);
    }
    next_steps_.at(table) = std::max(next_steps_.at(table), reader.read<std::uint64_t>());
  }
  windows_.resize(tables_.size() * primaries_.size());
}

ShardCall ShardClient::make_call(const char* operation, rpc::Method method,
                                 const CallOptions& options) const {
  ShardCall call;
  call.operation = operation;
  call.method = method;
  call.stop_token = options.stop_token;
  call.deadline = options.deadline.value_or(TimePoint::max());
  if (options.timeout || !options.deadline) {
    const Timeout timeout = options.timeout.value_or(options_.timeout);
    call.deadline = std::min(call.deadline, timeout.after(timer_.now()));
  }
  return call;
}

std::vector<ShardCall> ShardClient::to_all_shards(const ShardCall& call) const {
  std::vector<ShardCall> calls(primaries_.size(), call);
  for (int shard = 0; ShardCall & each : calls) {
    each.shard = shard++;
  }
  return calls;
}

Future<void> ShardClient::run(std::vector<ShardCall> calls) {
  if (calls.empty()) {
    return make_ready_future().via(options_.executor);
  }
  const bool is_push = method::is_push(calls.front().method);
  if (is_push || calls.front().method == method::pull) {
    const std::scoped_lock lock(mutex_);
    std::uint64_t& next_step = next_steps_[calls.front().table];
    for (ShardCall& call : calls) {
      call.step = next_step;
      if (is_push) {
        window(call.table, call.shard).open.emplace(next_step, PushState::pending);
      }
    }
    next_step += is_push ? 1 : 0;
  }
  const auto start = [this](ShardCall& call) {
    return std::make_shared<Attempts>(shared_from_this(), std::move(call))->send();
  };
  if (calls.size() == 1) {
    return start(calls.front());
  }

  auto started = std::make_shared<std::vector<Future<void>>>(calls.size());
  std::ranges::transform(calls, started->begin(), start);
  if (options_.executor) {
    return wait_in_turn(started, 0, options_.executor);
  }
  std::vector<Future<void>> ended(calls.size());
  std::ranges::transform(*started, ended.begin(), ending_of);
  return when_all(std::move(ended)).then([started] { throw_shard_failures(*started); });
}

ShardClient::PushWindow& ShardClient::window(std::size_t table, int shard) {
  return windows_[(table * primaries_.size()) + static_cast<std::size_t>(shard)];
}

Progress ShardClient::progress(std::size_t table, int shard) {
  const PushWindow& pushes = window(table, shard);
  return {.worker = id_,
          .step = next_steps_[table],
          .finished = pushes.open.empty() ? next_steps_[table] : pushes.open.begin()->first,
          .acknowledged = pushes.acknowledged};
}

void ShardClient::finish_push(const ShardCall& call, bool is_acknowledged) {
  const std::scoped_lock lock(mutex_);
  auto& [open, acknowledged] = window(call.table, call.shard);
  open.at(call.step) = is_acknowledged ? PushState::acknowledged : PushState::failed;
  while (!open.empty() && open.begin()->second != PushState::pending) {
    acknowledged += open.begin()->second == PushState::acknowledged ? 1U : 0U;
    open.erase(open.begin());
  }
}

void ShardClient::redirect(int shard, const rpc::Channel& channel) {
  const std::scoped_lock lock(mutex_);
  channels_[static_cast<std::size_t>(shard)] = channel;
}

}  // namespace antiphon::ps::internal
