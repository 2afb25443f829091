#include "tests/simulation/elastic_job.hpp"

#include "actors/api/membership_calls.hpp"

#include <algorithm>

namespace test {

using namespace antiphon;  // NOLINT(google-build-using-namespace)

struct ElasticJob::Connection {
  int newcomer = 0;
  int member = 0;
  OwnPorts ports;
  std::uint64_t serial = 0;
  bool has_arrived = false;
  bool is_closed = false;  ///< By the member.
  std::vector<std::byte> welcome;
  std::size_t generation = 0;  ///< Of the group in `welcome`.
};

class ElasticJob::SimulatedNewcomer final : public Newcomer {
 public:
  SimulatedNewcomer(const ElasticJob& job, std::shared_ptr<Connection> connection)
      : Newcomer(connection->ports.contact), job_(job), connection_(std::move(connection)) {}
  SimulatedNewcomer(const SimulatedNewcomer&) = delete;
  SimulatedNewcomer& operator=(const SimulatedNewcomer&) = delete;
  ~SimulatedNewcomer() override { connection_->is_closed = true; }

  void admit(Bytes welcome) override {
    connection_->welcome.assign(welcome.begin(), welcome.end());
    connection_->generation = job_.at(connection_->member).generation + 1;
  }
  void refuse(const Error& error) override { BOOST_ERROR(error.what()); }

 private:
  const ElasticJob& job_;
  std::shared_ptr<Connection> connection_;
};

ElasticJob::ElasticJob(Simulation& simulation, const RegroupOptions& limits)
    : simulation_(simulation),
      limits_(limits),
      weight_count_(simulation.below(40) == 0 ? 4200 : 30) {
  for (int number = 0; number < simulation.size(); ++number) {
    enter(add_process(number), simulation.world(number), 0);
  }
}

ElasticJob::~ElasticJob() {
  for (const Process& process : processes_) {
    kill(process.number);
  }
  simulation_.run_until_quiet();  // The calls of `sync_state` end, and release their buffers.
  for (Process& process : processes_) {
    if (process.synced.valid()) {
      static_cast<void>(process.synced.result());
    }
  }
}

ElasticJob::Process& ElasticJob::add_process(int number) {
  Process& process = processes_.emplace_back();
  process.number = number;
  // The weights differ in one element, which a sample usually misses.
  process.state = {{}, std::vector<std::uint32_t>(weight_count_), {7, 8}};
  process.state.weights[simulation_.below(weight_count_)] = 1;
  process.state.counters[0] = static_cast<std::uint32_t>(number);
  return process;
}

int ElasticJob::add_newcomer(int member) {
  const int number = simulation_.add_standalone(simulation_.below(3));
  const auto connection = connections_.emplace_back(std::make_shared<Connection>());
  const auto ports =
      simulation_.open_ports(number, make_peer_name(500'000 + static_cast<std::uint64_t>(number)));
  connection->newcomer = number;
  connection->member = member;
  connection->ports = {ports->contact, ports};
  add_process(number).joined = start_join(simulation_.world(number), {}, [&](JoinOperation& call) {
    call.start = [connection, &call] { connection->serial = call.serial; };
    call.stop = [] { return std::string("waiting"); };
  });
  return number;
}

void ElasticJob::kill(int process) {
  simulation_.thaw(process);
  simulation_.kill(process);
  at(process).phase = Phase::ended;
}

std::vector<int> ElasticJob::members() const {
  std::vector<int> numbers;
  for (const Process& process : processes_) {
    if (process.phase != Phase::joining && process.phase != Phase::ended) {
      numbers.push_back(process.number);
    }
  }
  return numbers;
}

std::vector<int> ElasticJob::finishers() const {
  std::vector<int> numbers;
  for (const Process& process : processes_) {
    if (process.step >= last_step) {
      numbers.push_back(process.number);
    }
  }
  return numbers;
}

bool ElasticJob::advance() {
  bool has_moved = std::erase_if(connections_, [this](const auto& connection) {
                     if (!connection->has_arrived && simulation_.is_running(connection->member)) {
                       connection->has_arrived = true;
                       simulation_.runtime(connection->member)
                           .post(message::NewcomerArrived{
                               std::make_shared<SimulatedNewcomer>(*this, connection)});
                     }
                     return advance(*connection);
                   }) > 0;
  for (Process& process : processes_) {
    try {
      has_moved = (simulation_.is_running(process.number) && advance(process)) || has_moved;
    } catch (const Error& error) {
      BOOST_TEST_MESSAGE("process " << process.number << " gives up: " << error.what());
      errors_.push_back(error);
      kill(process.number);
      has_moved = true;
    }
  }
  return has_moved;
}

bool ElasticJob::advance(Connection& connection) {
  const Network& network = simulation_.network();
  if (network.is_cut(connection.newcomer, connection.member)) {
    return false;
  }
  if (network.dead.contains(connection.newcomer)) {
    if (simulation_.is_running(connection.member)) {
      simulation_.runtime(connection.member)
          .post(message::NewcomerLeft{connection.ports.contact.name});
    }
    return simulation_.is_running(connection.member) || network.dead.contains(connection.member);
  }
  const bool is_member_dead = network.dead.contains(connection.member);
  if (!simulation_.is_running(connection.newcomer) || !(connection.is_closed || is_member_dead)) {
    return false;
  }
  if (connection.welcome.empty() || (is_member_dead && simulation_.below(2) == 0)) {
    kill(connection.newcomer);  // To the members, an attempt that ends looks like an exit.
    return true;
  }
  at(connection.newcomer).generation = connection.generation;
  simulation_.runtime(connection.newcomer)
      .post(message::JoinAnswered{connection.serial, std::nullopt,
                                  std::make_shared<OwnPorts>(connection.ports),
                                  connection.welcome});
  return true;
}

bool ElasticJob::advance(Process& process) {
  const auto is_done = [&](Phase phase, const auto& future) {
    return process.phase == phase && completed(future);
  };
  if (is_done(Phase::joining, process.joined)) {
    enter(process, std::exchange(process.joined, {}).get(), process.generation);
  } else if (is_done(Phase::syncing, process.synced)) {
    on_synced(process, std::exchange(process.synced, {}).get());
  } else if (is_done(Phase::reducing, process.reduced)) {
    on_reduced(process, static_cast<bool>(std::exchange(process.reduced, {}).result()));
  } else if (is_done(Phase::agreeing, process.agreed)) {
    on_agreed(process, std::exchange(process.agreed, {}).get());
  } else if (is_done(Phase::regrouping, process.regrouped)) {
    const RegroupResult result = std::exchange(process.regrouped, {}).get();
    check_regroup(process, result);
    enter(process, result.group, process.generation + 1);
  } else {
    return false;
  }
  return true;
}

void ElasticJob::enter(Process& process, const Group& group, std::size_t generation) {
  BOOST_TEST_MESSAGE("process " << process.number << " is rank " << group.rank() << " of "
                                << group.size() << " in generation " << generation);
  if (generations_.size() == generation) {
    generations_.push_back({std::vector(static_cast<std::size_t>(group.size()), -1), {}, {}});
  }
  std::vector<int>& processes = generations_.at(generation).processes;
  BOOST_REQUIRE_MESSAGE(
      std::ssize(processes) == group.size() &&
          std::exchange(processes[static_cast<std::size_t>(group.rank())], process.number) == -1,
      "two processes have regrouped to different groups");
  process.group = group;
  process.generation = generation;
  process.agreements = 0;
  process.phase = Phase::syncing;
  State& state = process.state;
  process.synced =
      sync_state(group, {state.counters, state.weights, state.constants}, process.step);
}

void ElasticJob::check_regroup(const Process& process, const RegroupResult& result) const {
  const Group& old = process.group.value();
  const int survivors = old.size() - static_cast<int>(result.left.size());
  CHECK_EQ(survivors + std::ssize(result.joined), result.group.size());
  CHECK(result.former_ranks.at(static_cast<std::size_t>(result.group.rank())) == old.rank());
  CHECK(result.group.size() <= std::max(survivors, limits_.max_size.value_or(max_grown_ranks)));
  for (int rank = 0; rank < result.group.size(); ++rank) {
    CHECK(result.former_ranks[static_cast<std::size_t>(rank)] == result.group.translate(rank, old));
  }
}

void ElasticJob::on_synced(Process& process, std::uint64_t step) {
  auto& synced = generations_[process.generation].synced;
  CHECK(synced || step >= states_.size());  // No step that any process has applied is lost.
  synced = synced.value_or(std::pair(step, process.state));
  CHECK(step >= process.step && step == synced->first && process.state == synced->second);
  CHECK(step == 0 || step > states_.size() || process.state == states_[step - 1]);
  process.step = step;
  begin_step(process);
}

void ElasticJob::begin_step(Process& process) const {
  const Group& group = process.group.value();
  process.phase = process.step < last_step ? Phase::reducing : Phase::ended;
  if (process.phase == Phase::reducing) {
    process.gradient.assign(process.step % 2 == 0 ? 2 : 30,
                            static_cast<std::uint32_t>(group.rank() + 1));
    process.reduced = group.all_reduce(process.gradient);
  }
}

void ElasticJob::on_reduced(Process& process, bool has_succeeded) {
  const Group& group = process.group.value();
  if (has_succeeded) {
    const auto sum = static_cast<std::uint32_t>(group.size() * (group.size() + 1) / 2);
    CHECK(std::ranges::count(process.gradient, sum) == std::ssize(process.gradient));
  } else {
    group.abort();
  }
  process.vote = has_succeeded && simulation_.below(20) != 0;
  process.agreed = group.agree(process.vote);
  process.phase = Phase::agreeing;
}

void ElasticJob::on_agreed(Process& process, Decision decision) {
  std::vector<Decision>& decisions = generations_[process.generation].decisions;
  if (decisions.size() == process.agreements) {
    decisions.push_back(decision);
  }
  BOOST_REQUIRE_MESSAGE(
      decision == decisions[process.agreements++] && (process.vote || !decision.ok),
      "two processes have got different decisions");
  if (decision.ok) {
    State& state = process.state;
    state.counters[1] = (state.counters[1] * 31) + process.gradient[0];
    state.weights[process.step * 997 % weight_count_] += state.counters[1];
    if (states_.size() == process.step) {
      states_.push_back(state);
    }
    CHECK(process.step >= states_.size() || state == states_[process.step]);
    ++process.step;
  }
  if (decision.should_regroup && process.step < last_step) {
    process.regrouped = process.group.value().regroup(limits_);
    process.phase = Phase::regrouping;
  } else {
    begin_step(process);
  }
}

}  // namespace test
