#include "actors/training/parameter_server/shard_server.hpp"

#include "actors/training/parameter_server/checkpoint_file.hpp"
#include "actors/training/parameter_server/layout.hpp"

#include <fmt/format.h>
#include <xxhash.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <utility>

namespace antiphon::ps::internal {
namespace {

/// How often the server looks at its timeouts. `no_timeout` if it has none.
Timeout tick_period(const ServerOptions& options) {
  using std::chrono::milliseconds;
  std::chrono::nanoseconds shortest = options.checkpoint_interval.length();
  const bool counts_steps = options.consistency != Consistency::asynchronous;
  if (counts_steps) {
    shortest = std::min(shortest, options.worker_timeout.length());
  }
  if (counts_steps || options.replicas > 1) {
    shortest = std::min(shortest, options.failover_timeout.length());
  }
  for (const TableOptions& table : options.tables) {
    shortest = std::min(shortest, table.max_age.length());
  }
  if (Timeout(shortest) == no_timeout) {
    return no_timeout;
  }
  return std::clamp<std::chrono::nanoseconds>(shortest / 16, milliseconds(1), milliseconds(100));
}

std::uint64_t lost_updates_of(Shard& shard) noexcept {
  std::uint64_t lost = 0;
  for (Table& table : shard.tables) {
    lost += table.history().lost();
  }
  return lost;
}

}  // namespace

ShardServer::ShardServer(ServerOptions options, const Timer& timer,
                         std::optional<rpc::Channel> partner)
    : options_(std::move(options)),
      layout_text_(describe_layout(options_)),
      layout_(XXH3_64bits(layout_text_.data(), layout_text_.size())),
      timer_(timer),
      partner_(std::move(partner)),
      shard_(std::make_shared<Shard>(options_)) {
  if (!options_.checkpoint_directory.empty()) {
    load_checkpoint(*shard_);
    checkpoint_thread_ =
        std::make_unique<CheckpointThread>([this](const std::stop_token& stop) { save(stop); });
  }
  next_checkpoint_ = options_.checkpoint_interval.after(timer_.now());
  if (!partner_) {
    become_primary(/*is_alone=*/true);
  }
}

void ShardServer::start(const std::function<rpc::Server(const rpc::ServerOptions&)>& serve) {
  const auto on_disconnect = [this](const rpc::Peer& peer) {
    const std::scoped_lock lock(mutex_);
    if (primary_) {
      primary_->on_disconnect(peer.id);
    }
  };
  server_ = serve({.max_in_flight_per_client = Primary::calls_per_client(options_),
                   .secret = options_.secret,
                   .executor = options_.executor,
                   .on_disconnect = on_disconnect});
  set_handlers();
  const std::scoped_lock lock(mutex_);
  if (tick_period(options_) != no_timeout) {
    schedule_tick(std::chrono::seconds(0));
  }
}

void ShardServer::stop() noexcept {
  // A forked child has none of the threads that may hold the lock, or that would have to be joined.
  if (::getpid() != process_) {
    leaked_ = shared_from_this();
    return;
  }
  std::unique_ptr<CheckpointThread> checkpoint_thread;
  {
    const std::scoped_lock lock(report_mutex_, mutex_);
    stop_.request_stop();
    const Error stopped(ErrorCode::cancelled, "ps::Server", "the server has stopped");
    if (primary_) {
      primary_->fail_all(stopped);
      primary_.reset();
    }
    for (Promise<void>& promise : ready_promises_) {
      promise.set_error(stopped);
    }
    if (next_tick_.valid()) {
      next_tick_.cancel();
    }
    checkpoint_thread = std::move(checkpoint_thread_);
  }
  checkpoint_thread.reset();
  server_.reset();
}

void ShardServer::run_locked(const std::function<void()>& function) {
  try {
    const std::scoped_lock lock(mutex_);
    if (!stop_.stop_requested()) {
      function();
    }
  } catch (...) {
    report(Error::from(std::current_exception()));
  }
}

void ShardServer::report(const Error& error) {
  const std::scoped_lock lock(report_mutex_);
  if (stop_.stop_requested()) {
    return;
  }
  try {
    if (options_.on_error) {
      options_.on_error(error);
      return;
    }
  } catch (...) {  // NOLINT(bugprone-empty-catch): the error goes to stderr instead
  }
  std::fputs(fmt::format("antiphon: shard {}: {}\n", options_.shard, error.what()).c_str(), stderr);
}

// The handlers.

void ShardServer::set_handlers() {
  const auto on = [this](rpc::Method method, auto handler) {
    server_->on(method, [this, handler](const rpc::Request& request) {
      const std::scoped_lock lock(mutex_);
      return std::invoke(handler, this, request);
    });
  };
  for (const rpc::Method each : {method::pull, method::lookup, method::push, method::push_pull}) {
    server_->on(each, [this](rpc::Request request) { return on_data(std::move(request)); });
  }
  on(method::leave, [](ShardServer* self, const rpc::Request& request) {
    const CallHeader header = self->accept(request);
    self->primary_->leave(header.progress.worker);
  });
  on(method::statistics, [](ShardServer* self, const rpc::Request& request) {
    self->accept(request);
    return rpc::Reply(self->read_statistics());
  });
  server_->on(method::lost_updates,
              [this](const rpc::Request& request) { return on_lost_updates(request); });
  on(method::checkpoint, &ShardServer::on_checkpoint);
  on(method::fetch, &ShardServer::on_fetch);
  on(method::probe, &ShardServer::on_probe);
  on(method::join, &ShardServer::on_join);
  on(method::join_read_only, &ShardServer::on_join);
}

CallHeader ShardServer::accept(const rpc::Request& request) const {
  const auto header = request.value<CallHeader>();
  if (header.replicas != options_.replicas) {
    fail(ErrorCode::mismatch,
         fmt::format("this server has `replicas` = {}, but the worker has `replicas` = {}",
                     options_.replicas, header.replicas));
  }
  if (header.shard != options_.shard || header.shards != options_.shards) {
    fail(ErrorCode::mismatch,
         fmt::format("this server holds shard {} of {}, but is listed as shard {} of {}; list all "
                     "servers in shard order",
                     options_.shard, options_.shards, header.shard, header.shards));
  }
  const bool is_join =
      request.method() == method::join || request.method() == method::join_read_only;
  if ((header.layout != layout_ && !is_join) || header.table >= options_.tables.size()) {
    fail(ErrorCode::mismatch,
         "this server has different tables or settings than the server that the worker first "
         "reached");
  }
  if (!primary_) {
    fail(not_primary,
         is_ready_ ? "the server is not the primary" : "the server is waiting for its partner");
  }
  return header;
}

void ShardServer::report_lost(std::uint64_t count) const {
  if (count > 0 && options_.on_lost_updates) {
    options_.on_lost_updates(count);
  }
}

Answer ShardServer::on_data(rpc::Request request) {
  std::unique_lock lock(mutex_);
  const CallHeader header = accept(request);
  if (request.method() != method::lookup) {
    if (const auto lost = shard_->tables[header.table].history().advance(header.progress)) {
      lock.unlock();
      report_lost(lost);
      lock.lock();
      accept(request);
    }
  }
  return primary_->answer(header, std::move(request));
}

rpc::Reply ShardServer::on_lost_updates(const rpc::Request& request) {
  std::unique_lock lock(mutex_);
  const CallHeader header = accept(request);
  const auto progress = request.part<Progress>(1);
  std::uint64_t newly_lost = 0;
  std::uint64_t lost = 0;
  for (std::size_t table = 0; table < progress.size(); ++table) {
    PushHistory& history = shard_->tables.at(table).history();
    newly_lost += history.advance(progress[table]);
    lost += history.lost(header.progress.worker);
  }
  lock.unlock();
  report_lost(newly_lost);
  return rpc::Reply(lost);
}

rpc::Reply ShardServer::on_join(const rpc::Request& request) {
  const CallHeader header = accept(request);
  const std::vector<std::uint64_t> steps =
      request.method() == method::join ? primary_->join(header.progress.worker, request.peer().id)
                                       : std::vector<std::uint64_t>(options_.tables.size());
  RecordWriter writer;
  writer.add(layout_).add_text(layout_text_).add(options_.consistency);
  for (std::size_t i = 0; i < steps.size(); ++i) {
    const TableOptions& table = options_.tables[i];
    writer.add_text(table.name).add(std::uint64_t{table.width}).add(std::uint64_t{table.size});
    writer.add(steps[i]);
  }
  return rpc::Reply(writer.take());
}

Future<rpc::Reply> ShardServer::on_checkpoint(const rpc::Request& request) {
  accept(request);
  const auto promise = std::make_shared<Promise<rpc::Reply>>();
  request_checkpoint([promise](const std::exception_ptr& failure) {
    failure ? promise->set_exception(failure) : promise->set_value();
  });
  return promise->get_future();
}

ShardStatistics ShardServer::read_statistics() {
  ShardStatistics statistics{
      .updates = shard_->updates,
      .lost_updates = lost_updates_of(*shard_),
      .evicted_rows = evicted_rows_,
      .checkpoints = checkpoints_,
      .workers = primary_ ? primary_->workers() : 0,
      .is_primary = primary_.has_value(),
      .is_replicated = primary_ ? primary_->log().is_replicated() : is_following_};
  for (Table& table : shard_->tables) {
    statistics.rows += table.is_dense() ? 0 : table.rows().size();
  }
  return statistics;
}

ShardStatistics ShardServer::statistics() {
  const std::scoped_lock lock(mutex_);
  return read_statistics();
}

Future<void> ShardServer::drain(Timeout timeout) {
  {
    const std::scoped_lock lock(mutex_);
    is_draining_ = true;
  }
  return server_->drain(timeout);
}

Future<void> ShardServer::ready() {
  const std::scoped_lock lock(mutex_);
  return is_ready_ ? make_ready_future() : ready_promises_.emplace_back().get_future();
}

// The timer.

void ShardServer::schedule_tick(Timeout delay) {
  next_tick_ = timer_.sleep_for(delay)
                   .via(options_.executor)
                   .then_result([weak = weak_from_this()](const Result<void>& slept) {
                     if (const auto self = weak.lock(); self && slept) {
                       std::vector<Error> timeouts;
                       self->run_locked([&] { self->tick(timeouts); });
                       for (const Error& timeout : timeouts) {
                         self->report(timeout);
                       }
                     }
                   });
}

void ShardServer::tick(std::vector<Error>& timeouts) {
  const TimePoint now = timer_.now();
  Timeout delay = tick_period(options_);
  std::exception_ptr failure;
  try {
    if (partner_) {
      check_partner(now);
    }
    if (primary_ && primary_->tick(now, evicted_rows_, timeouts)) {
      delay = std::chrono::milliseconds(1);
    }
    checkpoint_if_due(now);
  } catch (...) {
    failure = std::current_exception();
  }
  schedule_tick(delay);
  if (failure) {
    std::rethrow_exception(failure);
  }
}

}  // namespace antiphon::ps::internal
