// Calls between the ranks of a group, and the timer, in virtual time.

#include <antiphon/rpc.hpp>

#include "tests/simulation/property.hpp"

#include <array>
#include <deque>
#include <map>
#include <optional>
#include <ranges>

namespace test {
namespace {

using namespace antiphon;  // NOLINT(google-build-using-namespace)

constexpr rpc::Method simulated_method{1};

enum class HandlerKind : std::uint8_t { replies, throws, replies_later, fails_later, count };

/// One call, as both ends have seen it.
struct TrackedCall {
  int id = 0;
  int client = 0;
  int server = 0;
  HandlerKind handler = HandlerKind::replies;
  std::vector<int> payload;  ///< The request's second part, and the reply.
  std::vector<int> reply_buffer;
  TimePoint deadline = TimePoint::max();
  Future<Message> message;  ///< Only one of the two futures is valid.
  Future<Status> status;
  bool was_cancelled = false;
  bool is_checked = false;
  int runs = 0;
  std::optional<CallOutcome> outcome;

  [[nodiscard]] bool has_ended() const {
    return message.valid() ? completed(message) : completed(status);
  }
  [[nodiscard]] bool handler_fails() const {
    return handler == HandlerKind::throws || handler == HandlerKind::fails_later;
  }
};

/// A call whose handler has returned a future.
struct DeferredCall {
  TrackedCall* call;
  std::stop_token stop_token;
  Promise<rpc::Reply> reply;
};

/// Every rank serves, and calls every rank. Calls are cancelled and expire, servers are drained and
/// replaced, and ranks freeze, shut down or crash, all at random points.
class RandomCalls {
 public:
  explicit RandomCalls(std::uint64_t seed)
      : size_(2 + static_cast<int>(seed % 3)),
        simulation_(seed, size_, Cluster::from_seed(seed, size_)),
        ranks_(static_cast<std::size_t>(size_)),
        limit_(1 + simulation_.below(std::size_t{3})),
        may_lose_rank_(seed % 5 < 2) {
    for (int rank = 0; rank < size_; ++rank) {
      for (int server = 0; server < size_; ++server) {
        at(rank).channels.push_back(simulation_.world(rank).channel(server));
      }
    }
  }

  void run() {
    for (int turn = 0; turn < 150; ++turn) {
      act(simulation_.below(size_));
      simulation_.run_steps(simulation_.below(1 << simulation_.below(6)));
      check_ended_calls();
    }
    finish_calls();
    check_remains();
    for (RankData& rank : ranks_) {
      if (rank.server && !rank.drained.valid()) {
        rank.drained = rank.server->drain();
      }
    }
    simulation_.run_for(1s);
    for (RankData& rank : ranks_) {
      CHECK(!rank.server || require_completed(rank.drained).result().ok() || rank.is_gone ||
            rank.has_cut_calls_short);
    }
  }

 private:
  struct RankData {
    std::vector<rpc::Channel> channels;
    std::optional<rpc::Server> server;
    Future<void> drained;  ///< Valid while the server drains.
    bool has_cut_calls_short = false;
    bool is_gone = false;
    std::map<int, int> last_call_by_client;
  };

  RankData& at(int rank) { return ranks_.at(static_cast<std::size_t>(rank)); }

  void act(int rank) {
    if (at(rank).is_gone) {
      return;
    }
    if (!simulation_.is_running(rank)) {
      return simulation_.below(3) == 0 ? simulation_.thaw(rank) : void();
    }
    const int choice = simulation_.below(100);
    if (choice < 45) {
      start_call(rank);
    } else if (choice < 55) {
      cancel_recent_call(rank);
    } else if (choice < 75) {
      answer_deferred_call(rank);
    } else if (choice < 92) {
      start_server_if_none(rank);
    } else if (choice < 96) {
      drain_server(rank);
    } else if (choice < 99) {
      simulation_.freeze(rank);
    } else if (std::exchange(may_lose_rank_, false)) {
      at(rank).is_gone = true;
      simulation_.below(2) == 0 ? simulation_.kill(rank)
                                : static_cast<void>(simulation_.begin_shutdown(rank));
    }
  }

  void start_call(int rank) {
    TrackedCall& call = calls_.emplace_back();
    call.id = static_cast<int>(calls_.size()) - 1;
    call.client = rank;
    call.server = simulation_.below(size_);
    call.handler =
        static_cast<HandlerKind>(simulation_.below(static_cast<int>(HandlerKind::count)));
    call.payload = numbers(simulation_.below(std::size_t{1} << simulation_.below(9)), call.id);
    if (simulation_.below(3) == 0) {
      call.deadline = simulation_.network().time + (simulation_.below(1 << 12) * 1us);
    }
    const rpc::Channel& channel = at(rank).channels.at(static_cast<std::size_t>(call.server));
    const Parts request = parts(call.id, call.payload);
    const CallOptions options{.timeout = no_timeout, .deadline = call.deadline};
    if (simulation_.below(2) == 0) {
      call.message = channel.call(simulated_method, request, options);
    } else {
      call.reply_buffer.resize(call.payload.size());
      call.status = channel.call_into(call.reply_buffer, simulated_method, request, options);
    }
  }

  void cancel_recent_call(int rank) {
    for (TrackedCall& call : std::views::reverse(calls_)) {
      if (call.client == rank && !call.is_checked && simulation_.below(2) == 0) {
        call.was_cancelled = true;
        return call.message.valid() ? call.message.cancel() : call.status.cancel();
      }
    }
  }

  void start_server_if_none(int rank) {
    RankData& own = at(rank);
    if (own.drained.valid() && completed(own.drained)) {
      const Result<void> drained = std::exchange(own.drained, {}).result();
      CHECK(drained.ok() ||
            (own.has_cut_calls_short && drained.error().code() == ErrorCode::timeout));
      simulation_.run_until_quiet();  // The destructor waits for the handlers' tasks.
      own.server.reset();
    }
    if (!own.server) {
      own.server = simulation_.world(rank).serve({.max_in_flight_per_client = limit_});
      own.server->on(simulated_method,
                     [this, rank](const rpc::Request& request) { return handle(rank, request); });
    }
  }

  void drain_server(int rank) {
    if (RankData& own = at(rank); own.server && !own.drained.valid()) {
      const bool has_timeout = simulation_.below(4) == 0;
      own.has_cut_calls_short |= has_timeout;
      own.drained = own.server->drain(has_timeout ? simulation_.below(200) * 1us : no_timeout);
    }
  }

  Future<rpc::Reply> handle(int rank, const rpc::Request& request) {
    TrackedCall& call = calls_.at(static_cast<std::size_t>(request.value<int>()));
    CHECK_EQ(++call.runs, 1);
    CHECK(call.outcome != CallOutcome::not_executed);
    CHECK(call.server == rank && request.peer().rank == call.client);
    CHECK(std::ranges::equal(request.part<int>(1), numbers(call.payload.size(), call.id)));
    CHECK(call.deadline <= request.deadline() && simulation_.network().time <= request.deadline());
    const auto last = at(rank).last_call_by_client.try_emplace(call.client, -1).first;
    CHECK(std::exchange(last->second, call.id) < call.id);
    CHECK(static_cast<std::size_t>(std::ranges::count_if(deferred_, [&](const DeferredCall& other) {
            return other.call->client == call.client && other.call->server == rank &&
                   !other.stop_token.stop_requested();
          })) < limit_);

    switch (call.handler) {
      case HandlerKind::replies: return make_ready_future(reply_to(call));
      case HandlerKind::throws: throw error_for(call);
      default:
        deferred_.push_back({&call, request.stop_token(), {}});
        return deferred_.back().reply.get_future();
    }
  }

  static rpc::Reply reply_to(const TrackedCall& call) {
    return rpc::Reply(numbers(call.payload.size(), -call.id));
  }
  static Error error_for(const TrackedCall& call) {
    return {ErrorCode::system, "handler", "call " + std::to_string(call.id) + " went wrong"};
  }

  void answer_deferred_call(int rank) {
    std::ranges::shuffle(deferred_, simulation_.random());
    const auto found = std::ranges::find(
        deferred_, rank, [](const DeferredCall& each) { return each.call->server; });
    if (found != deferred_.end()) {
      found->call->handler_fails() ? found->reply.set_error(error_for(*found->call))
                                   : found->reply.set_value(reply_to(*found->call));
      deferred_.erase(found);
    }
  }

  void check_ended_calls() {
    for (TrackedCall& call : calls_) {
      if (call.is_checked || !call.has_ended()) {
        continue;
      }
      call.is_checked = true;
      const auto error = error_of([&] {
        if (call.status.valid()) {
          CHECK_EQ(call.status.get().count, call.payload.size());
        } else {
          const Message reply = call.message.get();
          call.reply_buffer.assign(reply.part<int>().begin(), reply.part<int>().end());
        }
        CHECK(call.runs == 1 && !call.handler_fails());
        CHECK_EQ(call.reply_buffer, numbers(call.payload.size(), -call.id));
      });
      if (error) {
        check_cause(call, *error);
      }
      // The buffers belong to the caller again.
      std::ranges::fill(call.payload, -1);
      std::ranges::fill(call.reply_buffer, -1);
    }
  }

  void check_cause(TrackedCall& call, const Error& error) {
    BOOST_TEST_CONTEXT("call " << call.id << ": " << error.what()) {
      call.outcome = error.outcome();
      CHECK(call.outcome.has_value());
      CHECK(call.outcome != CallOutcome::not_executed || call.runs == 0);
      if (call.outcome == CallOutcome::handler_failed) {
        CHECK(call.runs == 1 && call.handler_fails());
        CHECK_ERROR(error, system, error_for(call).reason());
        return;
      }
      const bool has_expired = simulation_.network().time >= call.deadline;
      CHECK((call.was_cancelled && error.code() == ErrorCode::cancelled) ||
            (has_expired && error.code() == ErrorCode::timeout) || at(call.client).is_gone ||
            at(call.server).is_gone || at(call.server).has_cut_calls_short);
    }
  }

  /// With no further fault, every call must end.
  void finish_calls() {
    for (int rank = 0; rank < size_; ++rank) {
      simulation_.thaw(rank);
    }
    for (int round = 0; !std::ranges::all_of(calls_, &TrackedCall::is_checked); ++round) {
      BOOST_REQUIRE_MESSAGE(round < 1000, "a call hangs");
      for (int rank = 0; rank < size_; ++rank) {
        if (!at(rank).is_gone) {
          start_server_if_none(rank);
          answer_deferred_call(rank);
        }
      }
      simulation_.run_for(1ms);
      check_ended_calls();
    }
    simulation_.run_for(1s);
  }

  void check_remains() {
    for (const DeferredCall& abandoned : deferred_) {
      report(abandoned.stop_token.stop_requested(), {__FILE__, __LINE__},
             "the handler of call " + std::to_string(abandoned.call->id) + " was not stopped");
    }
    for (const TrackedCall& call : calls_) {
      CHECK(std::ranges::all_of(call.reply_buffer, [](int value) { return value == -1; }));
    }
    for (int rank = 0; rank < size_; ++rank) {
      if (at(rank).is_gone) {
        continue;
      }
      CHECK_EQ(simulation_.counters(rank).unmatched_messages, 0U);
      CHECK(!at(rank).server || at(rank).server->statistics().total.pending == 0);
      for (int server = 0; const rpc::Channel& channel : at(rank).channels) {
        const auto count = [&](std::optional<CallOutcome> outcome) {
          return static_cast<std::uint64_t>(std::ranges::count_if(calls_, [&](const auto& call) {
            return call.client == rank && call.server == server && call.outcome == outcome;
          }));
        };
        const rpc::CallStatistics total = channel.statistics().total;
        CHECK_EQ(
            (std::array{total.succeeded, total.not_executed, total.unknown, total.handler_failed}),
            std::array{count({}), count(CallOutcome::not_executed), count(CallOutcome::unknown),
                       count(CallOutcome::handler_failed)});
        ++server;
      }
    }
  }

  int size_;
  std::deque<TrackedCall> calls_;
  Simulation simulation_;
  std::vector<RankData> ranks_;
  std::vector<DeferredCall> deferred_;
  std::size_t limit_;
  bool may_lose_rank_;
};

BOOST_AUTO_TEST_SUITE(simulated_rpc)

BOOST_AUTO_TEST_CASE(no_call_runs_twice_and_every_outcome_is_true) {
  for_each_seed(ANTIPHON_SANITIZED != 0 ? 60 : 600,
                [](std::uint64_t seed) { RandomCalls(seed).run(); });
}

BOOST_AUTO_TEST_CASE(a_call_ends_at_its_deadline_wherever_it_is) {
  enum Stage : std::uint8_t { no_server, frozen_server, in_handler, behind_limit, stages };
  for_each_seed(48, [](std::uint64_t seed) {
    const auto stage = static_cast<Stage>(seed % stages);
    const std::vector<int> payload(seed / stages % 2 == 0 ? 1 : 300);
    Simulation simulation(seed, 2, Cluster::from_seed(seed / stages, 2));
    std::optional<rpc::Server> server;
    std::deque<std::pair<std::stop_token, Promise<rpc::Reply>>> held;
    if (stage != no_server) {
      server = simulation.world(0).serve({.max_in_flight_per_client = 1});
      server->on(simulated_method, [&](const rpc::Request& request) {
        return held.emplace_back(request.stop_token(), Promise<rpc::Reply>()).second.get_future();
      });
    }
    const rpc::Channel channel = simulation.world(1).channel(0);
    Future<Message> earlier;
    if (stage == behind_limit) {
      earlier = channel.call(simulated_method, {}, {.timeout = 6s});
    } else if (stage == frozen_server) {
      simulation.freeze(0);
    }
    Future<Message> call = channel.call(simulated_method, parts(payload), {.timeout = 5s});
    simulation.run_for(5s - 10ms);
    CHECK(!completed(call) && (held.empty() || !held.front().first.stop_requested()));
    simulation.run_for(11ms);
    CHECK_FAILS(require_completed(call), timeout);

    simulation.thaw(0);
    simulation.run_for(2s);
    CHECK(stage == frozen_server || held.size() == (stage == no_server ? 0 : 1));
    CHECK(held.empty() || held.front().first.stop_requested());
    CHECK(held.empty() || stage == behind_limit ||
          error_of(call)->outcome() == CallOutcome::unknown);
    CHECK_EQ(simulation.counters(0).unmatched_messages, 0U);
    CHECK(!earlier.valid() || !require_completed(earlier).result());
  });
}

BOOST_AUTO_TEST_CASE(a_frozen_client_delays_no_other_client) {
  for_each_seed(100, [](std::uint64_t seed) {
    const std::vector<int> payload = numbers(300, 1);
    std::vector<int> reply(payload.size());
    Simulation simulation(seed, 3, Cluster::from_seed(seed, 3));
    rpc::Server server = simulation.world(0).serve({.max_in_flight_per_client = 2});
    server.on(simulated_method,
              [](rpc::Request request) { return rpc::Reply(std::move(request.message())); });
    const rpc::Channel frozen = simulation.world(1).channel(0);
    std::vector<Future<Message>> delayed(8);
    for (Future<Message>& call : delayed) {
      call = frozen.call(simulated_method, parts(payload));
    }
    simulation.run_steps(simulation.below(1 << simulation.below(11)));
    simulation.freeze(1);

    const rpc::Channel channel = simulation.world(2).channel(0);
    for (int round = 0; round < 4; ++round) {
      Future<Status> call = channel.call_into(reply, simulated_method, parts(payload));
      simulation.run_until_quiet();  // Waits for no timer.
      require_completed(call).get();
      CHECK(reply == payload);
    }
    simulation.thaw(1);
    simulation.run_until_quiet();
    for (Future<Message>& call : delayed) {
      CHECK(require_completed(call).result().ok());
    }
  });
}

BOOST_AUTO_TEST_CASE(sleeps_end_on_time) {
  Simulation simulation(0, 1);
  const Timer timer = simulation.world(0).timer();
  CHECK(timer.now() == simulation.network().time);
  // The longest is longer than the timeout of an operation.
  std::array sleeps{timer.sleep_for(2s), timer.sleep_until(timer.now() + 1s), timer.sleep_for(24h)};
  const TimePoint start = timer.now();
  for (const auto& [index, length] : {std::pair(1U, 1s), {0U, 2s}, {2U, 24h}}) {
    simulation.run_for(start + length - 1ms - timer.now());
    CHECK(!completed(sleeps.at(index)));
    simulation.run_for(2ms);
    CHECK(require_completed(sleeps.at(index)).result().ok());
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
