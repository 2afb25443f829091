#include "actors/training/parameter_server/shard_client.hpp"

#include <antiphon/parameter_server/server.hpp>
#include <antiphon/promise.hpp>
#include <antiphon/when.hpp>

#include "actors/training/parameter_server/continue_with.hpp"
#include "actors/training/parameter_server/layout.hpp"
#include "actors/training/parameter_server/record.hpp"
#include "transport/secret.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>
#include <utility>

namespace antiphon::ps::internal {
namespace {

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

ShardClient::ShardClient(std::vector<rpc::Channel> channels, const Timer& timer,
                         WorkerOptions options, bool is_on_group)
    : id_(random_number()),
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
  const auto start = [this](ShardCall& call) { return send_with_retries(std::move(call)); };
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
