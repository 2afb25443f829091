// How the processor time grows when thousands of pending operations fail at once.

#include <antiphon/mpi.hpp>

#include "scenarios.hpp"

#include <fmt/format.h>

#include <array>
#include <ctime>

namespace bench {
namespace {

using antiphon::ErrorCode;
using antiphon::Group;
using PendingReceives = std::vector<antiphon::Future<antiphon::Message>>;

struct FailureCost {
  double cpu_seconds = 0;  ///< Of all ranks together.
  /// The timeouts that reported the peer as not answering, though the peer was running.
  double false_suspicions = 0;
};

/// The processor seconds that all ranks together use while they run `work`.
double cpu_seconds_of(const Group& world, const std::function<void()>& work) {
  world.barrier().get();
  const std::clock_t start = std::clock();
  work();
  world.barrier().get();
  return world.all_reduce(static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC).get();
}

/// Posts a receive on each group. No message ever comes for these receives.
PendingReceives post_receives(const std::vector<Group>& groups, antiphon::Timeout timeout) {
  PendingReceives receives(groups.size());
  for (std::size_t index = 0; index < groups.size(); ++index) {
    const int source = groups[index].rank() == 0 ? 1 : 0;
    receives[index] =
        groups[index].recv_message(source, antiphon::Tag{index}, {.timeout = timeout});
  }
  return receives;
}

antiphon::Error require_failure(antiphon::Future<antiphon::Message>& receive, ErrorCode code) {
  const auto result = receive.result();
  require(!result && result.error().code() == code, "mass_failure");
  return result.error();
}

/// Rank 0's receives time out, while each other rank has as many pending.
FailureCost time_out_receives(const Group& world, std::size_t count) {
  const std::vector groups(count, world);
  PendingReceives pending;
  if (world.rank() != 0) {
    pending = post_receives(groups, antiphon::no_timeout);
  }
  FailureCost cost;
  cost.cpu_seconds = cpu_seconds_of(world, [&] {
    if (world.rank() != 0) {
      return;
    }
    for (auto& receive : post_receives(groups, std::chrono::milliseconds(100))) {
      const antiphon::Error error = require_failure(receive, ErrorCode::timeout);
      cost.false_suspicions += error.reason().find("does not answer") != std::string::npos ? 1 : 0;
    }
  });
  for (auto& receive : pending) {
    receive.cancel();
  }
  return cost;
}

/// Rank 0 aborts each of `groups`, while every rank has a receive pending on each.
FailureCost abort_each(const Group& world, const std::vector<Group>& groups) {
  PendingReceives pending = post_receives(groups, antiphon::no_timeout);
  return {.cpu_seconds = cpu_seconds_of(world, [&] {
            for (std::size_t index = 0; world.rank() == 0 && index < groups.size(); ++index) {
              groups[index].abort();
            }
            for (auto& receive : pending) {
              require_failure(receive, ErrorCode::aborted);
            }
          })};
}

FailureCost abort_keys(const Group& world, std::size_t count) {
  std::vector<Group> views;
  while (views.size() < count) {
    views.push_back(world.keyed(views.size()));
  }
  return abort_each(world, views);
}

FailureCost abort_groups(const Group& world, std::size_t count) {
  std::vector<Group> groups;
  while (groups.size() < count) {
    groups.push_back(world.duplicate().get());
  }
  return abort_each(world, groups);
}

struct FailureKind {
  const char* name;
  FailureCost (*run)(const Group& world, std::size_t count);
};

/// The median processor time, and the total of false suspicions, over `rounds` new runtimes.
FailureCost measure_failures(const FailureKind& kind, std::size_t count, int rounds) {
  std::vector<double> times(static_cast<std::size_t>(rounds));
  double false_suspicions = 0;
  for (double& time : times) {
    // Each abort would otherwise log a warning.
    const auto runtime = antiphon::launch(MPI_COMM_WORLD, {.log_level = antiphon::LogLevel::off});
    const FailureCost cost = kind.run(runtime.world(), count);
    time = cost.cpu_seconds;
    false_suspicions += cost.false_suspicions;
  }
  return {quantile(times, 0.5), false_suspicions};
}

}  // namespace

std::vector<Metric> mass_failure(const Group& /*world*/, const MeasureOptions& measure_options) {
  constexpr std::array kinds{FailureKind{"timeouts", time_out_receives},
                             FailureKind{"aborted keys", abort_keys},
                             FailureKind{"aborted groups", abort_groups}};
  // With `--seconds 0`, only the results are of interest.
  const std::size_t count = measure_options.duration.count() > 0 ? 5000 : 100;
  std::vector<Metric> metrics;
  double false_suspicions = 0;
  for (const FailureKind& kind : kinds) {
    const FailureCost few = measure_failures(kind, count, rounds_for(measure_options));
    const FailureCost many = measure_failures(kind, 4 * count, rounds_for(measure_options));
    false_suspicions += few.false_suspicions + many.false_suspicions;
    metrics.push_back({fmt::format("{} {}", count, kind.name), 1e3 * few.cpu_seconds, "ms of CPU"});
    metrics.push_back(
        {fmt::format("{} {}", 4 * count, kind.name), 1e3 * many.cpu_seconds, "ms of CPU"});
    metrics.push_back({fmt::format("growth with {}", kind.name), many.cpu_seconds / few.cpu_seconds,
                       "x (4 is linear)"});
  }
  metrics.push_back({"running peer reported as frozen", false_suspicions, "timeouts"});
  return metrics;
}

}  // namespace bench
