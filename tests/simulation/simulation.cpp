#include "tests/simulation/simulation.hpp"

#include "actors/api/runtime_state.hpp"

#include <algorithm>
#include <array>

namespace test {

using namespace antiphon;  // NOLINT(google-build-using-namespace)

namespace {

class SimulatedPortOpener final : public PortOpener {
 public:
  SimulatedPortOpener(const Simulation& simulation, int rank)
      : PortOpener({}), simulation_(simulation), rank_(rank) {}

  [[nodiscard]] std::string choose_address(const std::string& /*suggested*/) const override {
    return {};
  }
  [[nodiscard]] std::shared_ptr<Ports> open(PeerName name, int /*world_rank*/,
                                            const std::string& /*address*/) const override {
    return simulation_.open_ports(rank_, name);
  }

 private:
  const Simulation& simulation_;
  int rank_;
};

}  // namespace

Settings tiny_settings() {
  Settings settings;
  settings.inline_bytes = 32;
  settings.chunk_bytes = 48;
  settings.network_chunk_bytes = 150;
  settings.doubling_factor = 2;
  settings.speculation_threshold = 1;
  settings.backlog_bytes = 1000;
  settings.heartbeat_timeout = no_timeout;  // Or long waits would take millions of beats.
  return settings;
}

Cluster Cluster::from_seed(std::uint64_t seed, int size) {
  std::mt19937_64 random(seed);
  Cluster cluster;
  cluster.settings.inline_bytes = std::array<std::size_t, 4>{0, 32, 32, 600}.at(random() % 4);
  cluster.settings.speculation_threshold = seed % 3;
  cluster.settings.use_mailboxes = seed % 4 == 3;
  const auto layout = random() % 6;
  const auto per_host = static_cast<int>(1 + (random() % 4));
  for (int rank = 0; layout < 3 && rank < size; ++rank) {
    cluster.hosts.push_back(layout == 0   ? rank / per_host
                            : layout == 1 ? rank % per_host
                                          : static_cast<int>(random() % 3));
  }
  return cluster;
}

Simulation::Simulation(std::uint64_t seed, int size, const Cluster& cluster)
    : settings_(cluster.settings), random_(seed) {
  const auto ranks = static_cast<std::size_t>(size);
  const auto hosts = std::make_shared<std::vector<int>>(cluster.hosts);
  hosts->resize(ranks);
  network_ = std::make_shared<Network>(random_(), *hosts);
  network_->heaps.resize(cluster.hosts.empty() ? ranks : 0);
  std::ranges::generate(network_->heaps, [] { return std::make_shared<Heap>(); });
  for (int rank = 0; rank < size; ++rank) {
    add_runtime(std::make_shared<Members>(rank, hosts));
  }
}

void Simulation::add_runtime(std::shared_ptr<const Members> world) {
  const int rank = size();
  const int first_launched = rank - world->rank();
  RankConfig config;
  config.transports.push_back(network_->transport_for(rank, first_launched, world->size()));
  config.world = std::move(world);
  // Names differ from peer ids, so that a test fails if the library confuses the two.
  config.job_id = 100'000 + static_cast<std::uint64_t>(first_launched);
  config.settings = settings_;
  config.joins.opener = std::make_shared<SimulatedPortOpener>(*this, rank);
  config.heap = network_->heaps.empty() ? nullptr : network_->heaps[runtimes_.size()];
  config.users_code = [this, rank](Executor::Task task) {
    user_tasks_.emplace_back(rank, std::move(task));
  };
  config.clock = network_;
  runtimes_.push_back(std::make_shared<detail::RuntimeState>(std::move(config)));
}

int Simulation::add_standalone(int host) {
  network_->hosts.push_back(network_->heaps.empty() ? host : 0);
  network_->usage.emplace_back();
  if (!network_->heaps.empty()) {
    network_->heaps.push_back(std::make_shared<Heap>());
  }
  add_runtime(std::make_shared<Members>(0, std::make_shared<std::vector<int>>(1)));
  return size() - 1;
}

std::shared_ptr<Ports> Simulation::open_ports(int rank, PeerName name) const {
  auto ports = std::make_shared<Ports>();
  ports->contact = {
      .name = name,
      .port = 1,
      .process_id = rank,
      .host = static_cast<std::uint64_t>(network_->hosts[static_cast<std::size_t>(rank)]),
      .local_socket = network_->heaps.empty() ? 0U : 1U};
  return ports;
}

Simulation::~Simulation() {
  for (const auto& runtime : runtimes_) {
    runtime->shutdown(std::chrono::seconds(0));
  }
  // A coroutine whose task is dropped goes on, and may add another task.
  while (!user_tasks_.empty()) {
    std::exchange(user_tasks_, {});
  }
}

Group Simulation::world(int rank) const {
  return Group(runtimes_.at(static_cast<std::size_t>(rank)));
}

Counters Simulation::counters(int rank) const {
  return runtimes_.at(static_cast<std::size_t>(rank))->diagnostics(/*with_records=*/false).counters;
}

std::span<std::byte> Simulation::memory(int rank, std::size_t bytes, bool shared) {
  memory_.push_back(shared ? runtimes_.at(static_cast<std::size_t>(rank))->allocate(bytes)
                           : std::shared_ptr<void>(std::make_shared<std::byte[]>(bytes)));
  return {static_cast<std::byte*>(memory_.back().get()), bytes};
}

Duration Simulation::elapsed() const noexcept { return network_->time.time_since_epoch(); }
bool Simulation::run_user_task() {
  const auto next = std::ranges::find_if(
      user_tasks_, [this](const auto& each) { return !frozen_.contains(each.first); });
  if (next == user_tasks_.end()) {
    return false;
  }
  const auto task = std::move(next->second);
  user_tasks_.erase(next);
  task();
  return true;
}

bool Simulation::step(int rank) {
  if (!is_running(rank)) {
    return false;
  }
  // A link may send what it had borrowed without the loop knowing.
  const std::uint64_t trace = network_->trace;
  return runtimes_[static_cast<std::size_t>(rank)]->loop().step() || network_->trace != trace;
}

void Simulation::run_steps(int steps) {
  for (; steps > 0; --steps) {
    network_->time += Duration(below(4000));
    step(below(size()));
    if (below(3) == 0) {
      run_user_task();
    }
  }
}

bool Simulation::make_progress() {
  run_steps(size());
  bool moved = run_user_task();
  for (int rank = 0; rank < size() && !moved; ++rank) {
    moved = step(rank);
  }
  if (const auto arrival = moved ? std::nullopt : network_->next_arrival()) {
    network_->time = *arrival;
    moved = true;
  }
  return moved;
}

void Simulation::run_until_quiet() {
  while (make_progress()) {
  }
}

TimePoint Simulation::next_alarm() const {
  TimePoint next = TimePoint::max();
  for (int rank = 0; const auto& runtime : runtimes_) {
    next = is_running(rank++) ? std::min(next, runtime->loop().alarm()) : next;
  }
  return next;
}

void Simulation::run_a_little(TimePoint limit) {
  if (!make_progress()) {
    network_->time = std::max(network_->time, std::min(limit, next_alarm()));
  }
}

std::size_t Simulation::run_in_rounds() {
  for (std::size_t rounds = 0;; ++rounds) {
    for (int rank = 0; rank < size(); ++rank) {
      while (step(rank) || run_user_task()) {
      }
    }
    const auto arrival = network_->next_arrival();
    if (!arrival) {
      return rounds;
    }
    network_->time = *arrival;
  }
}

void Simulation::run_for(Duration duration) {
  const TimePoint end = network_->time + duration;
  while (network_->time < end) {
    run_a_little(end);
  }
  run_until_quiet();
}

void Simulation::kill(int rank) {
  network_->dead.insert(rank);
  runtimes_.at(static_cast<std::size_t>(rank))->shutdown(std::chrono::seconds(0));
}

std::function<bool()> Simulation::begin_shutdown(int rank) {
  return [closed = runtimes_.at(static_cast<std::size_t>(rank))->begin_shutdown()] {
    return closed->ready();
  };
}

}  // namespace test
