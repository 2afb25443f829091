// Checkpoints: what they contain, resharding, damaged files and a full disk.

#include "tests/parameter_server/cluster.hpp"

#include <sys/resource.h>

#include <cstdlib>
#include <fstream>
#include <iterator>

namespace test {
namespace {

namespace fs = std::filesystem;

/// A table for each optimiser. tests/data/parameter-server-1 holds two shards of these after
/// `train_model(worker, 0, 3)`.
ps::ServerOptions model_options(const fs::path& directory) {
  return {.tables = {{.name = "words",
                      .width = 3,
                      .optimizer = ps::adam(0.1F),
                      .initializer = ps::uniform(-1, 1, 5)},
                     {.name = "users", .width = 2, .optimizer = ps::sgd(0.5F)},
                     {.name = "weights", .size = 300, .optimizer = ps::adagrad(0.1F)}},
          .checkpoint_directory = directory};
}

Keys model_keys() { return {0, 1, 2, 3, 4, 5, 1'000'000'007, ~ps::Key{0}}; }

/// Trains, and returns all values.
Floats train_model(const ps::Worker& worker, std::size_t first_step, std::size_t end_step) {
  const Keys keys = model_keys();
  for (std::size_t step = first_step; step < end_step; ++step) {
    Floats gradients(300);
    for (std::size_t i = 0; i < gradients.size(); ++i) {
      gradients[i] = static_cast<float>((i + (step * 5)) % 7) - 2.5F;
    }
    worker.sparse("words").push(keys, std::span(gradients).first(keys.size() * 3)).get();
    worker.sparse("users").push(keys, std::span(gradients).first(keys.size() * 2)).get();
    worker.dense("weights").push(gradients).get();
  }
  Floats all = pulled(worker.dense("weights"));
  for (const char* name : {"words", "users"}) {
    std::ranges::copy(pulled(worker.sparse(name), keys), std::back_inserter(all));
  }
  return all;
}

Floats train_without_a_restart(std::size_t steps) {
  return train_model(LocalServers(model_options({})).connect(), 0, steps);
}

std::string contents_of(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator(file), {}};
}

/// Makes writes beyond the first megabyte of any file fail.
class FileSizeLimit {
 public:
  FileSizeLimit() {
    getrlimit(RLIMIT_FSIZE, &before_);
    const rlimit limit{1U << 20U, before_.rlim_max};
    BOOST_REQUIRE(setrlimit(RLIMIT_FSIZE, &limit) == 0);
  }
  FileSizeLimit(const FileSizeLimit&) = delete;
  FileSizeLimit& operator=(const FileSizeLimit&) = delete;
  ~FileSizeLimit() { setrlimit(RLIMIT_FSIZE, &before_); }

 private:
  rlimit before_{};
};

BOOST_FIXTURE_TEST_SUITE(checkpoints, TemporaryDirectory)

BOOST_AUTO_TEST_CASE(training_resumes_exactly_with_any_number_of_shards) {
  std::size_t step = 0;
  // The second use of two shards must not load the files of the first.
  for (const int shards : {2, 2, 3, 1, 2, 2}) {
    const LocalServers servers(model_options(path / "new"), shards);
    const ps::Worker worker = servers.connect();
    CHECK_EQ(train_model(worker, step, step + 2), train_without_a_restart(step + 2));
    step += 2;
    worker.checkpoint().get();
  }
}

BOOST_AUTO_TEST_CASE(version_1_opens_whole) {
  for (const int shards : {2, 3}) {
    const LocalServers servers(model_options(ANTIPHON_TEST_DATA "/parameter-server-1"), shards);
    const ps::Worker worker = servers.connect();
    std::uint64_t rows = 0;
    for (const ps::ShardStatistics& shard : worker.statistics().get()) {
      rows += shard.rows;
      CHECK_EQ(shard.updates, 9U);
    }
    CHECK_EQ(rows, 2 * model_keys().size());
    CHECK_EQ(train_model(worker, 3, 3), train_without_a_restart(3));
    CHECK_EQ(train_model(worker, 3, 5), train_without_a_restart(5));
  }
}

BOOST_AUTO_TEST_CASE(a_checkpoint_is_the_state_between_two_pushes) {
  ps::ServerOptions options = counter_options(16);
  options.checkpoint_directory = path;
  LocalServers servers(options);
  const ps::SparseTable table = servers.connect().sparse("counters");
  const Keys all = first_keys(50'000);
  pulled(table, all);
  // Each push changes rows all over the table, and creates one row.
  const auto keys_of = [&](std::uint64_t push) {
    Keys keys{all.size() + push};
    for (ps::Key key = push % 1000; key < all.size(); key += 1000) {
      keys.push_back(key);
    }
    return keys;
  };
  std::uint64_t pushes = 0;
  for (int round = 0; round < 3; ++round) {
    antiphon::Future<void> checkpoint = servers.servers[0]->checkpoint();
    do {
      count_up(table, keys_of(pushes++)).get();
    } while (!checkpoint.ready());
    checkpoint.get();
  }

  servers.start(0);
  const ps::ShardStatistics loaded = servers.servers[0]->statistics();
  CHECK_EQ(loaded.rows, all.size() + loaded.updates);
  Floats expected(loaded.rows * 16);
  for (std::uint64_t push = 0; push < loaded.updates; ++push) {
    for (const ps::Key key : keys_of(push)) {
      std::ranges::for_each(std::span(expected).subspan(key * 16, 16), [](float& sum) { ++sum; });
    }
  }
  CHECK_EQ(pulled(table, first_keys(loaded.rows)), expected);
  CHECK_EQ(servers.servers[0]->statistics().lost_updates, pushes - loaded.updates);
}

BOOST_AUTO_TEST_CASE(every_damaged_or_truncated_file_is_refused_by_name) {
  ps::ServerOptions options = counter_options();
  options.tables.pop_back();
  options.checkpoint_directory = path;
  LocalServers servers(options);
  count_up(servers.connect().sparse("counters"), {1, 2}).get();
  servers.servers[0]->checkpoint().get();
  const fs::path file = path / "shard-0-of-1.checkpoint";
  const std::string good = contents_of(file);
  const auto load = [&](const std::string& contents) {
    std::ofstream(file, std::ios::binary) << contents;
    return error_of([&] { servers.start(0); });
  };
  for (std::size_t position = 0; position < good.size(); ++position) {
    CHECK_ERROR(load(good.substr(0, position)), mismatch, file.string(), "truncated");
    std::string damaged = good;
    damaged[position] = static_cast<char>(damaged[position] + 1);
    if (position >= 8 && position < 12) {
      CHECK_ERROR(load(damaged), unsupported, file.string(), "format version");
    } else {
      CHECK_ERROR(load(damaged), mismatch, file.string());
    }
  }
  CHECK_ERROR(load(good + "x"), mismatch, file.string(), "after its end");
  CHECK(!load(good));
}

BOOST_AUTO_TEST_CASE(a_checkpoint_that_does_not_fit_is_refused) {
  fs::copy(ANTIPHON_TEST_DATA "/parameter-server-1", path);
  const auto load = [&](void (*change)(ps::ServerOptions&), int shards = 2) {
    ps::ServerOptions options = model_options(path);
    change(options);
    return error_of([&] { const LocalServers servers(options, shards); });
  };
  CHECK_ERROR(load([](auto& options) { options.tables[0].width = 4; }), mismatch,
              "shard-0-of-2.checkpoint", "words", "width 3", "width 4");
  CHECK_ERROR(load([](auto& options) { options.tables[1].optimizer = ps::adam(1); }), mismatch,
              "sgd", "adam");
  CHECK_ERROR(load([](auto& options) { options.tables.pop_back(); }), mismatch,
              "\"weights\" that is not in the server's `tables`");
  CHECK(!load([](auto& options) { options.tables[1].optimizer = ps::sgd(0.125F); }));
  CHECK(!load([](auto& options) {
    options.tables.insert(options.tables.begin(), counter_options().tables[0]);
  }));

  fs::rename(path / "shard-1-of-2.checkpoint", path / "shard-0-of-2.checkpoint");
  CHECK_ERROR(load([](auto&) {}), mismatch, "shard-0-of-2.checkpoint", "holds shard 1 of 2");
  fs::rename(path / "shard-0-of-2.checkpoint", path / "shard-1-of-2.checkpoint");
  CHECK_ERROR(load([](auto&) {}, 3), mismatch, "shard-0-of-2.checkpoint is missing");
}

BOOST_AUTO_TEST_CASE(a_lost_file_is_refused_but_a_shard_that_never_saved_starts) {
  LocalServers servers(model_options(path), 2);
  train_model(servers.connect(), 0, 1);
  servers.servers[0]->checkpoint().get();
  servers.start(1);
  CHECK_EQ(servers.servers[1]->statistics().updates, 0U);

  const fs::path file = path / "shard-1-of-2.checkpoint";
  CHECK(fs::remove(file));
  servers.start(0);
  CHECK_ERROR(error_of([&] { servers.start(1); }), mismatch, file.string() + " is missing");
  CHECK(!fs::exists(file));
}

BOOST_AUTO_TEST_CASE(a_run_that_saved_nothing_does_not_affect_the_next) {
  ps::ServerOptions options = counter_options();
  options.checkpoint_directory = path;
  for (const int shards : {3, 1}) {
    count_up(LocalServers(options, shards).connect().sparse("counters"), {1}).get();
  }
  fs::remove(path / "shard-2-of-3.checkpoint");
  CHECK_EQ(train_model(LocalServers(model_options(path), 1).connect(), 0, 1),
           train_without_a_restart(1));
  fs::copy(ANTIPHON_TEST_DATA "/parameter-server-1", path);
  CHECK_EQ(train_model(LocalServers(model_options(path), 1).connect(), 3, 3),
           train_without_a_restart(3));
}

BOOST_AUTO_TEST_CASE(a_full_disk_leaves_the_last_good_checkpoint) {
  // full_disk.sh provides a file system of one megabyte.
  const char* small_disk =
      std::getenv("ANTIPHON_TEST_SMALL_DISK");  // NOLINT(concurrency-mt-unsafe)
  const fs::path directory = small_disk != nullptr ? small_disk : path;
  antiphon::Promise<antiphon::Error> reported;
  antiphon::Future<antiphon::Error> report = reported.get_future();
  ps::ServerOptions options = counter_options(16);
  options.checkpoint_directory = directory;
  options.checkpoint_interval = 10ms;
  options.on_error = [&](const antiphon::Error& error) { reported.set_value(error); };
  LocalServers servers(options);
  const ps::Worker worker = servers.connect();
  count_up(worker.sparse("counters"), {1}).get();
  worker.checkpoint().get();
  {
    std::optional<FileSizeLimit> limit;
    if (small_disk == nullptr) {
      limit.emplace();
    }
    count_up(worker.sparse("counters"), first_keys(20'000)).get();
    CHECK_FAILS(worker.checkpoint(), resource_exhausted, directory.string(),
                small_disk != nullptr ? "No space left" : "File too large");
    CHECK_ERROR(std::optional(report.get()), resource_exhausted, directory.string());
    CHECK_EQ(pulled(worker.sparse("counters"), {1}), Floats(16, 2));
    servers.servers[0].reset();
  }
  CHECK_EQ(std::distance(fs::directory_iterator(directory), {}), 1);
  servers.start(0);
  CHECK_EQ(pulled(worker.sparse("counters"), {1}), Floats(16, 1));
  CHECK_EQ(worker.lost_updates().get(), 1U);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
