#include <antiphon/parameter_server/server.hpp>

#include "actors/training/parameter_server/shard_server.hpp"

#include <fmt/format.h>

#include <set>
#include <string_view>
#include <utility>

namespace antiphon::ps {
namespace {

/// Keeps the sizes of rows and requests far from overflowing.
constexpr std::size_t max_row_floats = std::size_t{1} << 24U;
constexpr std::size_t max_dense_floats = std::size_t{1} << 38U;
constexpr std::size_t max_state_per_value = 64;

void require_option(bool is_valid, std::string_view reason) {
  if (!is_valid) {
    internal::fail(ErrorCode::invalid_argument, std::string(reason));
  }
}

bool is_positive(Timeout timeout) noexcept { return timeout.length().count() > 0; }

void check_table(const TableOptions& table) {
  const auto require = [&](bool is_valid, const char* reason) {
    require_option(is_valid, fmt::format("table \"{}\" {}", table.name, reason));
  };
  require((table.width > 0) != (table.size > 0),
          "needs either a `width`, if it is sparse, or a `size`, if it is dense");
  require(table.width <= max_row_floats && table.size <= max_dense_floats &&
              table.optimizer.state_per_row <= max_row_floats &&
              table.optimizer.state_per_value <= max_state_per_value,
          "has too large a width, size or optimizer state");
  require(table.optimizer.update != nullptr, "needs an `optimizer`, such as ps::sgd(0.1F)");
  require(is_positive(table.max_age), "needs a positive `max_age`");
  require(table.size == 0 || table.max_age == no_timeout,
          "is dense, so it cannot have a `max_age`");
}

void check_server_options(const ServerOptions& options, bool is_on_group) {
  require_option(!options.tables.empty(), "`tables` is empty");
  std::set<std::string_view> names;
  for (const TableOptions& table : options.tables) {
    check_table(table);
    require_option(names.insert(table.name).second,
                   fmt::format("two tables have the name \"{}\"", table.name));
  }
  require_option(options.shard >= 0 && options.shard < options.shards,
                 fmt::format("`shard` is {}, but must be at least 0 and less than `shards`, {}",
                             options.shard, options.shards));
  require_option(options.consistency <= Consistency::synchronous, "`consistency` is not valid");
  require_option(options.staleness >= 0, "`staleness` is negative");
  require_option(options.staleness == 0 || options.consistency == Consistency::bounded_staleness,
                 "`staleness` needs `consistency` = bounded_staleness");
  require_option(options.workers >= 1, "`workers` must be at least 1");
  require_option(is_positive(options.worker_timeout) && is_positive(options.failover_timeout) &&
                     is_positive(options.checkpoint_interval),
                 "`worker_timeout`, `failover_timeout` and `checkpoint_interval` must be positive");
  require_option(options.checkpoint_interval == no_timeout || !options.checkpoint_directory.empty(),
                 "`checkpoint_interval` needs a `checkpoint_directory`");
  require_option(options.replicas == 1 || options.replicas == 2, "`replicas` must be 1 or 2");
  require_option(options.replica >= 0 && options.replica < options.replicas,
                 "`replica` must be at least 0 and less than `replicas`");
  const bool has_address = !options.partner_address.empty();
  const bool has_rank = options.partner_rank.has_value();
  if (options.replicas == 1) {
    require_option(!has_address && !has_rank, "a partner needs `replicas` = 2");
  } else if (is_on_group) {
    require_option(has_rank && !has_address,
                   "with `replicas` = 2, a server on a group needs a `partner_rank`, and no "
                   "`partner_address`");
  } else {
    require_option(has_address && !has_rank,
                   "with `replicas` = 2, a server on a listener needs a `partner_address`, and no "
                   "`partner_rank`");
  }
}

std::shared_ptr<internal::ShardServer> start_server(const auto& place, ServerOptions options,
                                                    const Timer& timer,
                                                    std::optional<rpc::Channel> partner) {
  auto state =
      std::make_shared<internal::ShardServer>(std::move(options), timer, std::move(partner));
  try {
    state->start([&](const rpc::ServerOptions& serving) { return place.serve(serving); });
  } catch (...) {
    state->stop();
    throw;
  }
  return state;
}

}  // namespace

Server::Server(const Runtime& runtime, const Listener& listener, ServerOptions options) {
  check_server_options(options, /*is_on_group=*/false);
  std::optional<rpc::Channel> partner;
  if (options.replicas > 1) {
    partner = runtime.connect(
        options.partner_address,
        {.name = fmt::format("replica {} of shard {}", options.replica, options.shard),
         .secret = options.secret,
         .wait_for_server = false});
  }
  state_ = start_server(listener, std::move(options), runtime.timer(), std::move(partner));
}

Server::Server(const Group& group, ServerOptions options) {
  check_server_options(options, /*is_on_group=*/true);
  std::optional<rpc::Channel> partner;
  if (options.replicas > 1) {
    require_option(options.partner_rank != group.rank(), "`partner_rank` is this rank");
    partner = group.channel(*options.partner_rank);
  }
  state_ = start_server(group, std::move(options), group.timer(), std::move(partner));
}

Server::Server(Server&&) noexcept = default;

Server& Server::operator=(Server&& other) noexcept {
  Server taken = std::move(other);
  std::swap(state_, taken.state_);
  return *this;
}

Server::~Server() {
  if (state_) {
    state_->stop();
  }
}

internal::ShardServer& Server::state() const {
  require_option(state_ != nullptr, "it has been moved from");
  return *state_;
}

Future<void> Server::checkpoint() const { return state().checkpoint(); }
Future<void> Server::ready() const { return state().ready(); }
// NOLINTNEXTLINE(readability-make-member-function-const): as in `rpc::Server`
Future<void> Server::drain(Timeout timeout) { return state().drain(timeout); }
Future<void> Server::ended() const { return state().ended(); }
ShardStatistics Server::statistics() const { return state().statistics(); }

}  // namespace antiphon::ps
