#include "tests/fault_injection/trial.hpp"

#include <algorithm>
#include <csignal>
#include <random>
#include <thread>

namespace test {

namespace {

using namespace antiphon;  // NOLINT(google-build-using-namespace)

constexpr std::size_t max_elements = 1 << 20;
constexpr int poison = -7;

void require(bool condition, const std::string& message) {
  if (!condition) {
    throw std::runtime_error(message);
  }
}

bool holds_only(std::span<const int> data, int value) {
  return std::ranges::count(data, value) == std::ssize(data);
}

/// Rounds of a reduction, a broadcast and a ring of messages, all in flight at once.
class Workload {
 public:
  Workload(const Runtime& runtime, std::uint64_t seed)
      : random_(seed), plain_(4 * max_elements), shared_(runtime.allocate<int>(4 * max_elements)) {}

  /// Runs one round and returns its errors. As each operation completes, its result is checked and
  /// its buffer is poisoned.
  std::vector<Error> round(const Group& group) {
    const std::size_t count = 1 + (random_() % (max_elements >> (random_() % 3 * 9)));
    const std::span<int> all = random_() % 2 == 0 ? std::span(plain_) : std::span(shared_);
    const auto buffer = [&](std::size_t index, int value) {
      const auto part = all.subspan(index * max_elements, count);
      std::ranges::fill(part, value);
      return part;
    };
    const int base = static_cast<int>(random_() % 1000);
    const int rank = group.rank();
    const int size = group.size();
    const int previous = (rank + size - 1) % size;
    const std::array parts{buffer(0, base + rank), buffer(1, base + rank), buffer(2, base + rank),
                           buffer(3, poison)};

    std::vector<Future<std::optional<Error>>> outcomes;
    const auto watch = [&](auto future, std::span<int> part, int right) {
      outcomes.push_back(future.then_result([=](const auto& result) -> std::optional<Error> {
        require(!result || holds_only(part, right), "an operation gave a wrong value");
        std::ranges::fill(part, poison);
        if (!result) {
          group.abort();
        }
        return result ? std::nullopt : std::optional(result.error());
      }));
    };
    watch(group.all_reduce(parts[0]), parts[0], (size * base) + (size * (size - 1) / 2));
    watch(group.keyed(1).broadcast(parts[1], base % size), parts[1], base + (base % size));
    watch(group.send(parts[2], (rank + 1) % size), parts[2], base + rank);
    watch(group.recv(parts[3], previous), parts[3], base + previous);

    std::vector<Error> errors;
    for (const auto& error : when_all(std::move(outcomes)).get()) {
      if (error) {
        errors.push_back(*error);
      }
    }
    used_ = parts;
    return errors;
  }

  void check_untouched() const {
    for (const auto part : used_) {
      require(holds_only(part, poison), "a buffer was written after its future had completed");
    }
  }

 private:
  std::mt19937_64 random_;
  std::vector<int> plain_;
  Allocation<int> shared_;
  std::array<std::span<int>, 4> used_;
};

void check_exclusion(const Group& world) {
  const auto shrunk = world.shrink().result();
  require(!shrunk, "the excluded rank has shrunk its group");
  require(shrunk.error().code() == ErrorCode::excluded, shrunk.error().what());
}

void recover(const Trial& trial, const Runtime& runtime, const std::vector<Error>& errors) {
  for (const Error& error : errors) {
    require(error.code() == ErrorCode::aborted ||
                ((error.code() == ErrorCode::peer_lost || error.code() == ErrorCode::peer_left) &&
                 error.ranks() == std::vector{trial.victim}),
            error.what());
  }
  const LostRank loss = runtime.world().next_lost_rank().get();
  require(loss.rank == trial.victim && loss.exited == (trial.signal == SIGKILL), loss.reason);
  const Group rest = runtime.world().shrink().get();
  require(rest.size() == trial_ranks - 1 && !runtime.world().translate(trial.victim, rest),
          "the new group has the wrong members");
  Workload workload(runtime, trial.seed + 1);
  for (int round = 0; round < 3; ++round) {
    const auto failures = workload.round(rest);
    require(failures.empty(), failures.empty() ? "" : failures.front().what());
  }
}

}  // namespace

void run_rank(Trial& trial, int rank) {
  const Runtime runtime = Runtime::launch({.transport = trial.transport,
                                           .timeout = std::chrono::minutes(1),
                                           .heartbeat_timeout = trial.heartbeat_timeout,
                                           .rank = rank,
                                           .world_size = trial_ranks,
                                           .master_address = "localhost",
                                           .master_port = trial.port,
                                           .network_interface = "lo",
                                           .secret = std::to_string(trial.seed),
                                           .tls = trial.tls});
  // Only the loss can end this barrier, since its group is never aborted and the victim never calls
  // it.
  const Group side_group = runtime.world().duplicate().get();
  auto pending_barrier = rank != trial.victim ? side_group.barrier() : make_ready_future();
  Workload workload(runtime, trial.seed);
  std::vector<Error> errors = workload.round(runtime.world());
  ++trial.started_ranks;
  while (errors.empty()) {
    workload.check_untouched();
    errors = workload.round(runtime.world());
  }
  const auto barrier_result = pending_barrier.result();
  trial.failed_at.at(static_cast<std::size_t>(rank)) = TimePoint::clock::now();

  if (rank == trial.victim) {
    check_exclusion(runtime.world());
  } else {
    require(!barrier_result && barrier_result.error().code() == ErrorCode::peer_lost,
            "the barrier saw no loss");
    errors.push_back(barrier_result.error());
    recover(trial, runtime, errors);
    ++trial.recovered;
    while (!trial.victim_has_ended) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }
  workload.check_untouched();
}

}  // namespace test
