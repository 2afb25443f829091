// Ranks that come and go: `agree`, `regroup`, joining and `sync_state`.

#include "actors/api/runtime_state.hpp"
#include "tests/simulation/elastic_job.hpp"

#include <numeric>

namespace test {
namespace {

using namespace antiphon;  // NOLINT(google-build-using-namespace)

constexpr std::chrono::seconds elastic_heartbeat_timeout{10};

Cluster elastic_cluster(std::uint64_t seed, int size) {
  Cluster cluster = Cluster::from_seed(seed, size);
  cluster.settings.heartbeat_timeout = elastic_heartbeat_timeout;
  cluster.settings.timeout = no_timeout;  // So a hang shows as one.
  cluster.settings.log_level = LogLevel::off;
  return cluster;
}

enum class ElasticFault : std::uint8_t { kill, join, restart, freeze, cut, heal, count };

/// Time passes only while no process has anything to do.
void run_turn(Simulation& simulation, ElasticJob& job) {
  job.advance() ? simulation.run_steps(simulation.size())
                : simulation.run_a_little(simulation.network().time + 1s);
}

/// Runs the job for `steps` turns of its processes, or until it has been stuck for a while.
void run_job(Simulation& simulation, ElasticJob& job, int steps) {
  const TimePoint limit = simulation.network().time + (3 * elastic_heartbeat_timeout);
  for (; steps > 0 && simulation.network().time < limit; --steps) {
    run_turn(simulation, job);
  }
}

void inject(ElasticFault fault, Simulation& simulation, ElasticJob& job) {
  const std::vector<int> members = job.members();
  const int member = members.empty() ? 0 : members[simulation.below(members.size())];
  const int any = simulation.below(simulation.size());
  BOOST_TEST_MESSAGE("fault " << static_cast<int>(fault) << " at " << simulation.elapsed().count()
                              << " ns, with member " << member << " and process " << any);
  switch (fault) {
    case ElasticFault::kill: return job.kill(any);
    case ElasticFault::restart: job.kill(any); [[fallthrough]];
    case ElasticFault::join: job.add_newcomer(member); return;
    case ElasticFault::freeze: return simulation.freeze(member);
    case ElasticFault::cut:
      for (int process = 0; process < simulation.size(); ++process) {
        if (simulation.below(3) == 0) {
          BOOST_TEST_MESSAGE("process " << process << " is cut off");
          simulation.network().cut_off.insert(process);
        }
      }
      return;
    default:
      simulation.network().cut_off.clear();
      for (int process = 0; process < simulation.size(); ++process) {
        simulation.thaw(process);
      }
  }
}

/// The last calls of each process.
std::string describe_processes(const Simulation& simulation) {
  std::ostringstream text;
  for (int process = 0; process < simulation.size(); ++process) {
    const auto records = simulation.runtime(process).diagnostics(/*with_records=*/true).records;
    for (const auto& record : std::span(records).last(std::min<std::size_t>(records.size(), 4))) {
      text << "\nprocess " << process << (simulation.is_running(process) ? ": " : " (dead): ")
           << record;
    }
  }
  return text.str();
}

/// Lets the job make three more steps, and requires that every member ends.
void finish_job(Simulation& simulation, ElasticJob& job) {
  job.last_step = job.newest_step() + 3;
  const TimePoint limit = simulation.network().time + (20 * elastic_heartbeat_timeout);
  while (job.advance() || !job.members().empty()) {
    if (simulation.network().time >= limit && !job.members().empty()) {
      BOOST_FAIL("the job hangs" << describe_processes(simulation));
    }
    run_turn(simulation, job);
  }
}

/// Returns `call(world)` of each of `ranks`, once the simulation is quiet.
template <class Call>
auto call_on(Simulation& simulation, const std::vector<int>& ranks, Call call) {
  std::vector<decltype(call(simulation.world(0)))> futures(ranks.size());
  std::ranges::transform(ranks, futures.begin(),
                         [&](int rank) { return call(simulation.world(rank)); });
  simulation.run_until_quiet();
  return futures;
}

BOOST_AUTO_TEST_SUITE(simulated_elastic)

BOOST_AUTO_TEST_CASE(random_faults_cause_no_disagreement_hang_or_wrong_state) {
  for_each_seed(400, [](std::uint64_t seed) {
    const int size = 1 + static_cast<int>(seed / 4 % 5);
    Simulation simulation(seed, size, elastic_cluster(seed, size));
    ElasticJob job(simulation, {.max_size = 3 + simulation.below(5)});
    // In half of the runs nothing is ever silent, so no member has a reason to give up.
    const bool has_only_exits = simulation.below(2) == 0;
    const int kinds = static_cast<int>(has_only_exits ? ElasticFault::freeze : ElasticFault::count);
    for (int faults = 1 + simulation.below(6); faults > 0; --faults) {
      run_job(simulation, job, simulation.below(has_only_exits ? 40 : 100));
      inject(static_cast<ElasticFault>(simulation.below(kinds)), simulation, job);
    }
    run_job(simulation, job, simulation.below(200));
    inject(ElasticFault::heal, simulation, job);
    finish_job(simulation, job);
    for (const Error& error : job.errors()) {
      const bool has_lost_state = error.reason().find("newest state") != std::string::npos ||
                                  error.reason().find("had all gone") != std::string::npos;
      BOOST_CHECK_MESSAGE(
          has_lost_state || (!has_only_exits && (error.code() == ErrorCode::excluded ||
                                                 error.code() == ErrorCode::no_quorum)),
          error.what());
    }
  });
}

BOOST_AUTO_TEST_CASE(a_job_outlives_all_its_founders) {
  for_each_seed(20, [](std::uint64_t seed) {
    Simulation simulation(seed, 3, elastic_cluster(seed, 3));
    ElasticJob job(simulation, {});
    for (int founder = 0; founder < 3; ++founder) {
      const int newcomer = job.add_newcomer(job.members().back());
      while (job.phase_of(newcomer) != ElasticJob::Phase::agreeing) {
        BOOST_REQUIRE(simulation.elapsed() < elastic_heartbeat_timeout);
        run_job(simulation, job, 1);
      }
      job.kill(founder);
    }
    finish_job(simulation, job);
    CHECK_EQ(job.finishers(), std::vector{3, 4, 5});
  });
}

BOOST_AUTO_TEST_CASE(an_evicted_member_learns_so_and_the_majority_goes_on) {
  for_each_seed(20, [](std::uint64_t seed) {
    Simulation simulation(seed, 2, elastic_cluster(seed, 2));
    ElasticJob job(simulation, {});
    const int newcomer = job.add_newcomer(1);
    while (job.phase_of(newcomer) != ElasticJob::Phase::agreeing) {
      run_job(simulation, job, 1);
    }
    const int frozen = simulation.below(3);
    simulation.freeze(frozen);
    for (const std::uint64_t before = job.newest_step(); job.newest_step() < before + 5;) {
      BOOST_REQUIRE(simulation.elapsed() < 3 * elastic_heartbeat_timeout);
      run_job(simulation, job, 1);
    }
    simulation.thaw(frozen);
    finish_job(simulation, job);
    CHECK_EQ(job.finishers().size(), 2U);
    BOOST_REQUIRE_EQUAL(job.errors().size(), 1U);
    CHECK_ERROR(job.errors().front(), excluded, "has evicted");
  });
}

BOOST_AUTO_TEST_CASE(agree_sends_as_many_frames_as_two_barriers) {
  for (const int size : {1, 2, 5, 8}) {
    Simulation simulation(0, size);
    std::vector<int> ranks(static_cast<std::size_t>(size));
    std::iota(ranks.begin(), ranks.end(), 0);
    const auto frames_for = [&](auto call) {
      const std::uint64_t before = simulation.counters(0).frames_sent;
      call_on(simulation, ranks, call);
      return simulation.counters(0).frames_sent - before;
    };
    const auto barrier = [](const Group& world) { return world.barrier(); };
    frames_for(barrier);
    CHECK_EQ(frames_for([](const Group& world) { return world.agree(true); }),
             2 * frames_for(barrier));
  }
}

BOOST_AUTO_TEST_CASE(an_agree_that_times_out_names_who_is_missing_and_keeps_its_vote) {
  Simulation simulation(0, 3);
  auto early = call_on(simulation, {0, 1},
                       [](const Group& world) { return world.agree(false, {.timeout = 1s}); });
  simulation.run_for(2s);
  CHECK_EQ(CHECK_FAILS(require_completed(early[0]), timeout, "rank 2 to call it"), std::vector{2});
  for (auto& agreed :
       call_on(simulation, {2, 1, 0}, [](const Group& world) { return world.agree(true); })) {
    CHECK(require_completed(agreed).get() == Decision{.ok = false, .should_regroup = false});
  }
}

BOOST_AUTO_TEST_CASE(a_regroup_that_waits_for_newcomers_can_be_repeated_with_a_lower_limit) {
  Simulation simulation(0, 2);
  auto waiting = call_on(simulation, {0, 1}, [](const Group& world) {
    return world.regroup({.min_size = 3}, {.timeout = 1s});
  });
  simulation.run_for(2s);
  CHECK_FAILS(require_completed(waiting[1]), timeout, "enough newcomers to make 3 ranks");
  for (auto& regrouped :
       call_on(simulation, {0, 1}, [](const Group& world) { return world.regroup(); })) {
    CHECK_EQ(require_completed(regrouped).get().group.size(), 2);
  }
}

BOOST_AUTO_TEST_CASE(sync_state_survives_a_source_and_reports_the_loss_of_the_last) {
  for_each_seed(200, [](std::uint64_t seed) {
    Simulation simulation(seed, 4, Cluster::from_seed(seed, 4));
    const int sources = 1 + static_cast<int>(seed % 2);
    std::array<std::vector<int>, 4> states;
    std::vector<Future<std::uint64_t>> synced;
    for (int rank = 0; std::vector<int> & state : states) {
      state = numbers(200, rank < sources ? 9 : rank);
      synced.push_back(sync_state(simulation.world(rank), {state}, rank < sources ? 5 : 0));
      ++rank;
    }
    simulation.run_steps(simulation.below(600));
    simulation.kill(0);
    simulation.run_until_quiet();
    for (std::size_t rank = 1; rank < states.size(); ++rank) {
      const auto step = require_completed(synced[rank]).result();
      if (!step) {
        CHECK_EQ(sources, 1);
        CHECK_ERROR(step.error(), peer_lost, "newest state");
      } else if (sources == 2 || step.value() > 0) {
        CHECK(step.value() == 5 && states[rank] == numbers(200, 9));
      } else {
        CHECK_EQ(states[rank], numbers(200, 1));  // Rank 0 died before it told its step.
      }
    }
    static_cast<void>(require_completed(synced[0]).result());
  });
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
