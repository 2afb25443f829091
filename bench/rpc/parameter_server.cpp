#include <antiphon/parameter_server.hpp>

#include "roles.hpp"

#include <random>

namespace bench::rpc {
namespace {

namespace ps = antiphon::ps;

constexpr std::size_t rows_per_fill = 10'000;
constexpr std::size_t rows_per_call = 100;

/// Gives each row a different key, and spreads the keys over all 64 bits.
ps::Key key_of(std::uint64_t row) { return row * 0x9E37'79B9'7F4A'7C15U; }

ps::Optimizer optimizer_named(const std::string& name) {
  return name == "sgd" ? ps::sgd(0.1F) : name == "adam" ? ps::adam(0.1F) : ps::adagrad(0.1F);
}

/// Pushes and pulls random rows, at least once and until `is_over()`. Returns the longest call.
template <class Condition>
Clock::duration longest_call(const ps::SparseTable& table, std::uint64_t rows, Condition is_over) {
  std::mt19937_64 random(std::random_device{}());
  std::vector<ps::Key> keys(rows_per_call);
  const std::vector<float> gradients(keys.size() * table.width(), 0.01F);
  std::vector<float> values(gradients.size());
  Clock::duration longest{};
  do {
    std::ranges::generate(keys, [&] { return key_of(random() % rows); });
    const auto start = Clock::now();
    table.push_pull(keys, gradients, values).get();
    longest = std::max(longest, Clock::now() - start);
  } while (!is_over());
  return longest;
}

}  // namespace

void run_shard_server(std::size_t width, const std::string& optimizer_name,
                      const std::string& directory) {
  const ps::Optimizer optimizer = optimizer_named(optimizer_name);
  const auto runtime = antiphon::Runtime::standalone();
  const auto listener = runtime.listen("127.0.0.1:0");
  const ps::Server server(runtime, listener,
                          {.tables = {{.name = "rows", .width = width, .optimizer = optimizer}},
                           .checkpoint_directory = directory});
  const std::size_t floats = (width * (1 + optimizer.state_per_value)) + optimizer.state_per_row;
  report(listener.address());
  report(std::to_string(sizeof(ps::Key) + (floats * sizeof(float))));
  server.ended().get();
}

void run_filling_worker(const std::string& address, std::uint64_t rows) {
  const auto runtime = antiphon::Runtime::standalone();
  const ps::Worker worker = ps::connect(runtime, {address}).get();
  const ps::SparseTable table = worker.sparse("rows");
  for (std::uint64_t row = 0; row < rows;) {
    std::vector<ps::Key> keys(std::min<std::uint64_t>(rows_per_fill, rows - row));
    std::ranges::generate(keys, [&] { return key_of(row++); });
    const std::vector<float> gradients(keys.size() * table.width(), 0.01F);
    table.push(keys, gradients).get();
  }
  if (worker.statistics().get().at(0).rows != rows) {
    throw std::runtime_error("the server has the wrong number of rows");
  }
  report("filled");
}

void run_checkpointing_worker(const std::string& address, std::uint64_t rows) {
  const auto runtime = antiphon::Runtime::standalone();
  const ps::Worker worker = ps::connect(runtime, {address}).get();
  const ps::SparseTable table = worker.sparse("rows");
  longest_call(table, rows, [calls = 0]() mutable { return ++calls == 100; });  // a warm-up

  const auto start = Clock::now();
  antiphon::Future<void> written = worker.checkpoint();
  const Seconds during = longest_call(table, rows, [&] { return written.ready(); });
  written.get();
  const auto duration = Clock::now() - start;
  const Seconds after =
      longest_call(table, rows, [&] { return Clock::now() > start + (2 * duration); });
  report(fmt::format("{} {} {}", Seconds(duration).count(), during.count(), after.count()));
}

}  // namespace bench::rpc
