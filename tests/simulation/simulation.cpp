#include "tests/simulation/simulation.hpp"

#include "actors/front/engine.hpp"
#include "transport/shm/heap.hpp"
#include "transport/stored_frame.hpp"

#include <deque>
#include <map>
#include <set>

namespace test {

using namespace antiphon;  // NOLINT(google-build-using-namespace)

/// The virtual clock, and the frames on their way.
class Network final : public Clock {
 public:
  struct InFlight {
    TimePoint arrival;
    StoredFrame frame;
  };

  struct Pipe {
    std::size_t capacity = 0;
    Duration slowest{};
    std::deque<InFlight> frames;
  };

  explicit Network(std::uint64_t seed) : random(seed) {}

  [[nodiscard]] TimePoint now() const noexcept override { return time; }

  Pipe& pipe(int from, int to) {
    Pipe& result = pipes[{from, to}];
    if (result.capacity == 0) {
      result.capacity = 1 + (random() % 6);
      result.slowest = Duration(1U << (random() % 18));
    }
    return result;
  }

  /// When the next frame arrives that has not yet.
  [[nodiscard]] std::optional<TimePoint> next_arrival() const {
    std::optional<TimePoint> next;
    for (const auto& [ends, each] : pipes) {
      if (!each.frames.empty() && each.frames.front().arrival > time) {
        next = std::min(next.value_or(TimePoint::max()), each.frames.front().arrival);
      }
    }
    return next;
  }

  std::mt19937_64 random;
  TimePoint time;
  std::map<std::pair<int, int>, Pipe> pipes;
  std::set<int> dead;
  std::size_t bytes_sent = 0;
  std::uint64_t trace = 0;
};

namespace {

class SimulatedLink final : public Link {
 public:
  SimulatedLink(Network& network, int rank, int peer, const Heap& peer_heap)
      : network_(network),
        rank_(rank),
        peer_(peer),
        outgoing_(network.pipe(rank, peer)),
        incoming_(network.pipe(peer, rank)),
        peer_heap_(peer_heap.file()) {}

  bool has_room(std::size_t /*body_bytes*/) override {
    return outgoing_.frames.size() < outgoing_.capacity;
  }

  void send(const Frame& frame) override {
    BOOST_REQUIRE(has_room(frame.body.size()) && frame.body.size() <= max_body_bytes);
    if (network_.dead.contains(rank_)) {
      return;
    }
    const Duration delay = Duration(network_.random() % (1U << 20U)) % outgoing_.slowest;
    outgoing_.frames.push_back({network_.time + delay, StoredFrame(frame)});
    network_.bytes_sent += frame.body.size();
    const auto event = network_.time.time_since_epoch().count() + (std::int64_t{rank_} << 40) +
                       (std::int64_t{peer_} << 50);
    network_.trace = scramble(network_.trace + static_cast<std::uint64_t>(event));
  }

  const Frame* peek() override {
    const auto& frames = incoming_.frames;
    return !frames.empty() && frames.front().arrival <= network_.time
               ? &frames.front().frame.frame()
               : nullptr;
  }

  void pop() override { incoming_.frames.pop_front(); }

  [[nodiscard]] const char* failure() const override {
    return network_.dead.contains(peer_) && incoming_.frames.empty() ? "it was killed" : nullptr;
  }

  PeerHeap* peer_heap() override { return &peer_heap_; }

 private:
  Network& network_;
  int rank_;
  int peer_;
  Network::Pipe& outgoing_;
  Network::Pipe& incoming_;
  PeerHeap peer_heap_;
};

class SimulatedTransport final : public Transport {
 public:
  SimulatedTransport(Network& network, int rank, const std::vector<std::shared_ptr<Heap>>& heaps) {
    for (int peer = 0; const auto& heap : heaps) {
      links_.emplace_back(network, rank, peer++, *heap);
    }
  }

  [[nodiscard]] std::string_view name() const noexcept override { return "simulated"; }
  Link* link_to(int rank) noexcept override { return &links_[static_cast<std::size_t>(rank)]; }

 private:
  std::deque<SimulatedLink> links_;
};

}  // namespace

Settings Simulation::tiny_settings() {
  Settings settings;
  settings.inline_bytes = 32;
  settings.chunk_bytes = 48;
  settings.backlog_bytes = 1000;
  return settings;
}

Simulation::Simulation(std::uint64_t seed, int size, const Settings& settings)
    : random_(seed), network_(std::make_shared<Network>(random_())) {
  std::vector<std::shared_ptr<Heap>> heaps(static_cast<std::size_t>(size));
  std::ranges::generate(heaps, [] { return std::make_shared<Heap>(); });
  for (int rank = 0; const auto& heap : heaps) {
    Wiring wiring{rank, size, settings, {}, heap, network_};
    wiring.transports.push_back(std::make_unique<SimulatedTransport>(*network_, rank++, heaps));
    engines_.push_back(std::make_shared<detail::Engine>(std::move(wiring)));
  }
}

Simulation::~Simulation() {
  for (const auto& engine : engines_) {
    engine->shutdown(0s);
  }
}

Group Simulation::world(int rank) const {
  return Group(engines_.at(static_cast<std::size_t>(rank)));
}

std::span<std::byte> Simulation::memory(int rank, std::size_t bytes, bool shared) {
  memory_.push_back(shared ? engines_.at(static_cast<std::size_t>(rank))->allocate(bytes)
                           : std::shared_ptr<void>(std::make_shared<std::byte[]>(bytes)));
  return {static_cast<std::byte*>(memory_.back().get()), bytes};
}

Duration Simulation::elapsed() const noexcept { return network_->time.time_since_epoch(); }
std::size_t Simulation::bytes_sent() const noexcept { return network_->bytes_sent; }
std::uint64_t Simulation::trace() const noexcept { return network_->trace; }

bool Simulation::step(int rank) { return engines_[static_cast<std::size_t>(rank)]->loop().step(); }

void Simulation::run_steps(int steps) {
  for (; steps > 0; --steps) {
    network_->time += Duration(below(4000));
    step(below(size()));
  }
}

void Simulation::run_until_quiet() {
  for (bool moved = true; moved;) {
    run_steps(size());
    moved = false;
    for (int rank = 0; rank < size() && !moved; ++rank) {
      moved = step(rank);
    }
    if (const auto arrival = moved ? std::nullopt : network_->next_arrival()) {
      network_->time = *arrival;
      moved = true;
    }
  }
}

void Simulation::run_for(Duration duration) {
  const TimePoint end = network_->time + duration;
  while (network_->time < end) {
    run_until_quiet();
    TimePoint next = end;
    for (const auto& engine : engines_) {
      next = std::min(next, engine->loop().alarm());
    }
    network_->time = std::max(network_->time, next);
  }
  run_until_quiet();
}

void Simulation::kill(int rank) {
  network_->dead.insert(rank);
  engines_.at(static_cast<std::size_t>(rank))->shutdown(0s);
}

std::function<bool()> Simulation::begin_shutdown(int rank) {
  return [closed = engines_.at(static_cast<std::size_t>(rank))->begin_shutdown()] {
    return closed->ready();
  };
}

void for_each_seed(std::uint64_t count, const std::function<void(std::uint64_t)>& body) {
  const auto chosen = environment("ANTIPHON_TEST_SEED");
  const std::uint64_t first = chosen ? std::stoull(*chosen) : 0;
  const auto more = environment("ANTIPHON_TEST_SEEDS");
  count = more ? std::stoull(*more) : count;
  for (std::uint64_t seed = first; seed < first + (chosen ? 1 : count); ++seed) {
    BOOST_TEST_CONTEXT("ANTIPHON_TEST_SEED=" << seed) { body(seed); }
  }
}

}  // namespace test
