// Sends a worker's call to one shard, and repeats it while that shard's server is down.

#include <antiphon/parameter_server/server.hpp>
#include <antiphon/promise.hpp>

#include "actors/protocol/method_text.hpp"
#include "actors/training/parameter_server/continue_with.hpp"
#include "actors/training/parameter_server/shard_client.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <utility>

namespace antiphon::ps::internal {
namespace {

constexpr std::chrono::nanoseconds first_backoff = std::chrono::milliseconds(1);
constexpr std::chrono::nanoseconds max_backoff = std::chrono::milliseconds(100);
/// With two replicas, a call that gets no answer in this time tries the other replica, in case the
/// primary is frozen. The time doubles for each round, so that a slow call still gets through.
constexpr std::chrono::nanoseconds first_attempt_timeout = std::chrono::seconds(2);

/// The user has never seen the numbers of the parameter server's methods.
std::string without_method_number(std::string reason, rpc::Method called) {
  const std::string words = of_method(called);
  if (const std::size_t position = reason.find(words); position != std::string::npos) {
    reason.erase(position, words.size());
  }
  return reason;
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
    if (code == ErrorCode::unsupported && error.reason().ends_with(no_handler_for(call_.method))) {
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

Future<void> ShardClient::send_with_retries(ShardCall call) {
  return std::make_shared<Attempts>(shared_from_this(), std::move(call))->send();
}

}  // namespace antiphon::ps::internal
