#include <antiphon/parameter_server/worker.hpp>
#include <antiphon/promise.hpp>

#include "actors/training/parameter_server/shard_client.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <exception>
#include <functional>
#include <numeric>

namespace antiphon::ps {
namespace {

namespace method = internal::method;
using internal::ShardCall;
using internal::ShardClient;

[[noreturn]] void refuse_call(const char* operation, std::string reason) {
  throw Error(ErrorCode::invalid_argument, operation, std::move(reason));
}

/// Returns the future of `start()`, or a failed future if that throws.
template <class T>
Future<T> start_or_fail(const std::function<Future<T>()>& start) {
  try {
    return start();
  } catch (...) {
    return make_failed_future<T>(Error::from(std::current_exception()));
  }
}

/// The arguments of a pull or a push. Those that it does not have are empty.
struct Transfer {
  const char* operation;
  rpc::Method method;
  std::span<const Key> keys;
  std::span<const float> gradients;
  std::span<float> values;
};

void check_transfer(const ShardClient& client, const ShardClient::TableShape& table,
                    const Transfer& transfer) {
  const auto check_size = [&](const char* name, std::size_t size) {
    if (table.size > 0 && size != table.size) {
      refuse_call(transfer.operation, fmt::format("`{}` has {} floats, but table \"{}\" has {}",
                                                  name, size, table.name, table.size));
    }
    if (table.size == 0 && size != transfer.keys.size() * table.width) {
      refuse_call(transfer.operation,
                  fmt::format("`{}` has {} floats, but table \"{}\" needs {} for each of {} keys",
                              name, size, table.name, table.width, transfer.keys.size()));
    }
  };
  if (method::is_push(transfer.method)) {
    if (client.options().read_only) {
      refuse_call(transfer.operation, "the worker is read-only");
    }
    check_size("gradients", transfer.gradients.size());
  }
  if (transfer.method != method::push) {
    check_size("values", transfer.values.size());
  }
  // A repeated push would send what a failed reply has left in `values`.
  const std::less<> is_before;
  if (transfer.method == method::push_pull &&
      is_before(transfer.values.data(), std::to_address(transfer.gradients.end())) &&
      is_before(transfer.gradients.data(), std::to_address(transfer.values.end()))) {
    refuse_call(transfer.operation, "`values` overlaps `gradients`");
  }
}

/// Gives each shard its contiguous part of a dense table, without a copy.
void split_dense(const Transfer& transfer, std::size_t size, std::span<ShardCall> calls) {
  for (ShardCall& call : calls) {
    const internal::DensePart part(size, call.shard, static_cast<int>(calls.size()));
    if (!transfer.gradients.empty()) {
      call.gradients = transfer.gradients.subspan(part.offset, part.count);
    }
    if (!transfer.values.empty()) {
      call.reply = transfer.values.subspan(part.offset, part.count);
    }
  }
}

/// Copies the keys and gradients into the order of their shards. Each shard's values are copied to
/// the caller's buffer when they have arrived.
void split_sparse(const Transfer& transfer, std::size_t width, std::span<ShardCall> calls) {
  struct Sorted {
    std::vector<std::size_t> positions;  ///< Of each key, in the caller's order.
    std::vector<Key> keys;
    std::unique_ptr<float[]> gradients;
    std::unique_ptr<float[]> values;
  };
  const std::size_t count = transfer.keys.size();
  const auto sorted = std::make_shared<Sorted>(
      Sorted{std::vector<std::size_t>(count), std::vector<Key>(count),
             std::make_unique_for_overwrite<float[]>(transfer.gradients.size()),
             std::make_unique_for_overwrite<float[]>(transfer.values.size())});
  const auto shard = [shards = static_cast<int>(calls.size())](Key key) {
    return static_cast<std::size_t>(shard_of(key, shards));
  };

  std::vector<std::size_t> ends(calls.size());
  for (const Key key : transfer.keys) {
    ++ends[shard(key)];
  }
  std::exclusive_scan(ends.begin(), ends.end(), ends.begin(), std::size_t{0});
  for (std::size_t position = 0; position < count; ++position) {
    const std::size_t place = ends[shard(transfer.keys[position])]++;
    sorted->positions[place] = position;
    sorted->keys[place] = transfer.keys[position];
    if (!transfer.gradients.empty()) {
      std::copy_n(&transfer.gradients[position * width], width, &sorted->gradients[place * width]);
    }
  }

  for (std::size_t begin = 0; ShardCall & call : calls) {
    const std::size_t end = ends[static_cast<std::size_t>(call.shard)];
    call.keys = std::span(sorted->keys).subspan(begin, end - begin);
    if (!transfer.gradients.empty()) {
      call.gradients = {sorted->gradients.get() + (begin * width), (end - begin) * width};
    }
    if (!transfer.values.empty()) {
      call.reply = Buffer(sorted->values.get() + (begin * width), (end - begin) * width);
    }
    call.on_success = [sorted, begin, end, width, values = transfer.values] {
      for (std::size_t place = begin; place < end && !values.empty(); ++place) {
        std::copy_n(&sorted->values[place * width], width,
                    &values[sorted->positions[place] * width]);
      }
    };
    begin = end;
  }
}

Future<void> start_transfer(ShardClient& client, std::size_t index, const Transfer& transfer,
                            const CallOptions& options) {
  return start_or_fail<void>([&] {
    const ShardClient::TableShape& table = client.tables()[index];
    check_transfer(client, table, transfer);
    const bool is_lookup = client.options().read_only || transfer.method == method::lookup;
    ShardCall whole =
        client.make_call(transfer.operation, is_lookup ? method::lookup : transfer.method, options);
    whole.table = static_cast<std::uint32_t>(index);
    whole.reply = std::span<float>();
    std::vector<ShardCall> calls = client.to_all_shards(whole);
    if (table.size > 0) {
      split_dense(transfer, table.size, calls);
    } else if (calls.size() > 1) {
      split_sparse(transfer, table.width, calls);
    } else {
      calls.front().keys = transfer.keys;
      calls.front().gradients = transfer.gradients;
      calls.front().reply = transfer.values;
    }
    if (is_lookup || !client.counts_steps()) {
      std::erase_if(calls, [](const ShardCall& call) {
        return call.gradients.empty() && call.reply.count() == 0;
      });
    }
    return client.run(std::move(calls));
  });
}

/// Calls every shard, and gives each shard's reply, which is one `T`.
template <class T>
Future<std::vector<T>> ask_all_shards(ShardClient& client, const char* operation,
                                      rpc::Method called, const CallOptions& options) {
  std::vector<ShardCall> calls = client.to_all_shards(client.make_call(operation, called, options));
  const auto replies = std::make_shared<std::vector<T>>(calls.size());
  for (ShardCall& call : calls) {
    call.reply = (*replies)[static_cast<std::size_t>(call.shard)];
    call.on_success = [replies] {};
  }
  return client.run(std::move(calls)).then([replies] { return std::move(*replies); });
}

std::size_t find_table(const ShardClient& client, const char* operation, std::string_view name,
                       bool is_dense) {
  const auto& tables = client.tables();
  const auto found = std::ranges::find(tables, name, &ShardClient::TableShape::name);
  if (found == tables.end()) {
    std::vector<std::string_view> names(tables.size());
    std::ranges::transform(tables, names.begin(), &ShardClient::TableShape::name);
    refuse_call(operation, fmt::format(R"(there is no table "{}"; the servers have "{}")", name,
                                       fmt::join(names, "\", \"")));
  }
  if ((found->size > 0) != is_dense) {
    refuse_call(operation, fmt::format("table \"{}\" is {}", name, is_dense ? "sparse" : "dense"));
  }
  return static_cast<std::size_t>(found - tables.begin());
}

template <class Place>
Future<Worker> connect_to(const std::vector<Place>& places, const auto& make_channel,
                          const Timer& timer, const WorkerOptions& options) {
  return start_or_fail<Worker>([&] {
    if (options.replicas != 1 && options.replicas != 2) {
      refuse_call("ps::connect", "`replicas` must be 1 or 2");
    }
    if (places.empty() || places.size() % static_cast<std::size_t>(options.replicas) != 0) {
      refuse_call("ps::connect", fmt::format("{} servers were given, but each shard needs {}",
                                             places.size(), options.replicas));
    }
    std::vector<rpc::Channel> channels;
    std::ranges::transform(places, std::back_inserter(channels), make_channel);
    const auto client = std::make_shared<ShardClient>(std::move(channels), timer, options,
                                                      std::is_same_v<Place, int>);
    return client->join().then([client] { return Worker(client); });
  });
}

}  // namespace

std::size_t SparseTable::width() const noexcept { return client_->tables()[index_].width; }

Future<void> SparseTable::pull(std::span<const Key> keys, std::span<float> values,
                               const CallOptions& options) const {
  return start_transfer(*client_, index_, {"pull", method::pull, keys, {}, values}, options);
}

Future<void> SparseTable::lookup(std::span<const Key> keys, std::span<float> values,
                                 const CallOptions& options) const {
  return start_transfer(*client_, index_, {"lookup", method::lookup, keys, {}, values}, options);
}

Future<void> SparseTable::push(std::span<const Key> keys, std::span<const float> gradients,
                               const CallOptions& options) const {
  return start_transfer(*client_, index_, {"push", method::push, keys, gradients, {}}, options);
}

Future<void> SparseTable::push_pull(std::span<const Key> keys, std::span<const float> gradients,
                                    std::span<float> values, const CallOptions& options) const {
  return start_transfer(*client_, index_, {"push_pull", method::push_pull, keys, gradients, values},
                        options);
}

std::size_t DenseTable::size() const noexcept { return client_->tables()[index_].size; }

Future<void> DenseTable::pull(std::span<float> values, const CallOptions& options) const {
  return start_transfer(*client_, index_, {"pull", method::pull, {}, {}, values}, options);
}

Future<void> DenseTable::push(std::span<const float> gradients, const CallOptions& options) const {
  return start_transfer(*client_, index_, {"push", method::push, {}, gradients, {}}, options);
}

Future<void> DenseTable::push_pull(std::span<const float> gradients, std::span<float> values,
                                   const CallOptions& options) const {
  return start_transfer(*client_, index_, {"push_pull", method::push_pull, {}, gradients, values},
                        options);
}

SparseTable Worker::sparse(std::string_view name) const {
  return {client_, find_table(*client_, "Worker::sparse", name, /*is_dense=*/false)};
}

DenseTable Worker::dense(std::string_view name) const {
  return {client_, find_table(*client_, "Worker::dense", name, /*is_dense=*/true)};
}

int Worker::shards() const noexcept { return client_->shards(); }

Future<void> Worker::checkpoint(const CallOptions& options) const {
  return client_->run(
      client_->to_all_shards(client_->make_call("checkpoint", method::checkpoint, options)));
}

Future<void> Worker::leave(const CallOptions& options) const {
  return client_->run(client_->to_all_shards(client_->make_call("leave", method::leave, options)));
}

Future<std::uint64_t> Worker::lost_updates(const CallOptions& options) const {
  return ask_all_shards<std::uint64_t>(*client_, "lost_updates", method::lost_updates, options)
      .then([](const std::vector<std::uint64_t>& counts) {
        return std::reduce(counts.begin(), counts.end());
      });
}

Future<std::vector<ShardStatistics>> Worker::statistics(const CallOptions& options) const {
  return ask_all_shards<ShardStatistics>(*client_, "statistics", method::statistics, options);
}

void Worker::redirect(int shard, const rpc::Channel& channel) const {
  if (shard < 0 || shard >= shards()) {
    refuse_call("Worker::redirect", fmt::format("there is no shard {} among {}", shard, shards()));
  }
  if (client_->options().replicas != 1) {
    refuse_call("Worker::redirect", "a replica's replacement needs the same address");
  }
  client_->redirect(shard, channel);
}

Future<Worker> connect(const Runtime& runtime, const std::vector<std::string>& addresses,
                       const WorkerOptions& options) {
  const auto make_channel = [&](const std::string& address) {
    return runtime.connect(
        address, {.name = options.name, .secret = options.secret, .wait_for_server = false});
  };
  return connect_to(addresses, make_channel, runtime.timer(), options);
}

Future<Worker> connect(const Group& group, const std::vector<int>& ranks,
                       const WorkerOptions& options) {
  return connect_to(ranks, [&](int rank) { return group.channel(rank); }, group.timer(), options);
}

}  // namespace antiphon::ps
