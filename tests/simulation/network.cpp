#include "tests/simulation/network.hpp"

#include "actors/protocol/context.hpp"

#include <algorithm>
#include <stdexcept>

namespace test {

using namespace antiphon;  // NOLINT(google-build-using-namespace)

namespace {

class SimulatedLink final : public Link {
 public:
  SimulatedLink(Network& network, int rank, int peer)
      : network_(network),
        rank_(rank),
        peer_(peer),
        usage_(network.usage[static_cast<std::size_t>(rank)]),
        outgoing_(network.pipe(rank, peer)),
        incoming_(network.pipe(peer, rank)),
        death_{"it was killed",
               network.dead.contains(peer) ? ErrorCode::peer_left : ErrorCode::peer_lost, true} {
    usage_.links += peer != rank ? 1 : 0;
    if (!network.heaps.empty()) {
      peer_heap_.emplace(network.heaps[static_cast<std::size_t>(peer)]->file());
    }
  }

  bool has_room(std::size_t /*body_bytes*/) override {
    if (borrowed_) {
      // Later than the call that lent it, which is all that matters.
      copy_unsent();
    }
    return !network_.unconnected.contains({rank_, peer_}) &&
           (network_.in_lockstep || outgoing_.frames.size() < outgoing_.capacity);
  }

  void send(const Frame& frame) override {
    if (!has_room(frame.body.size()) || frame.body.size() > max_body_bytes) {
      throw std::logic_error("a frame was sent for which there is no room");
    }
    if (network_.dead.contains(rank_)) {
      return;
    }
    if (network_.rewrite_frame && peer_ != rank_) {
      for (StoredFrame& each : network_.rewrite_frame(frame)) {
        outgoing_.frames.push_back({network_.time + delay(), std::move(each)});
      }
    } else {
      outgoing_.frames.push_back({network_.time + delay(), StoredFrame(frame)});
    }
    usage_.bytes_sent += frame.body.size();
    if (network_.hosts[static_cast<std::size_t>(rank_)] !=
        network_.hosts[static_cast<std::size_t>(peer_)]) {
      network_.bytes_between_hosts += frame.body.size();
    }
    const auto event = network_.time.time_since_epoch().count() + (std::int64_t{rank_} << 40) +
                       (std::int64_t{peer_} << 50);
    network_.trace = hash_combine(network_.trace, static_cast<std::uint64_t>(event));
  }

  bool send_in_place(const Frame& frame) override {
    if (peer_heap_ || peer_ == rank_ || network_.in_lockstep || network_.random() % 2 == 0) {
      return Link::send_in_place(frame);
    }
    borrowed_.emplace(StoredFrame({frame.header, {}}), frame.body);
    return true;
  }

  void copy_unsent() noexcept override {
    const auto borrowed = *std::exchange(borrowed_, std::nullopt);
    const Frame frame{borrowed.first.frame().header, borrowed.second};
    try {
      send(frame);
    } catch (const std::bad_alloc&) {
      send(frame);  // A real link needs no memory here. The test fails only one allocation.
    }
  }

  [[nodiscard]] bool flushed() const override { return !borrowed_; }
  [[nodiscard]] std::uint64_t unsent_frames() const override { return borrowed_ ? 1 : 0; }

  const Frame* peek() override {
    if (incoming_.frames.empty() || incoming_.frames.front().arrival > network_.time ||
        (network_.is_cut(rank_, peer_) && !is_shown_)) {
      return nullptr;
    }
    is_shown_ = true;
    shown_ = incoming_.frames.front().frame.frame();
    if (!peer_heap_ && !asked_for_body_ && shown_.body.size() > 8) {
      shown_ = {shown_.header, {}, shown_.body.size()};
    } else if (!place_.empty()) {
      const std::size_t half = place_.size() / 2;
      copy_bytes(&place_[half], shown_.body.subspan(half));
      shown_.body = place_;
    }
    return &shown_;
  }

  void read_body(MutableBytes place) override {
    Network::InFlight& front = incoming_.frames.front();
    asked_for_body_ = true;
    place_ = place;
    copy_bytes(place.data(), front.frame.frame().body.first(place.size() / 2));
    front.arrival =
        network_.time + (network_.in_lockstep || network_.random() % 2 == 0 ? Duration() : delay());
  }

  void release_destination() noexcept override { place_ = {}; }

  void pop() override {
    incoming_.frames.pop_front();
    asked_for_body_ = is_shown_ = false;
    place_ = {};
  }

  [[nodiscard]] const LinkFailure* failure() const override {
    if (!incoming_.frames.empty() || network_.is_cut(rank_, peer_)) {
      return nullptr;
    }
    if (network_.dead.contains(peer_)) {
      return &death_;
    }
    // Only TCP can tell a closed link from an exit, by probing the peer's port.
    return !network_.closed.contains({peer_, rank_}) ? nullptr : peer_heap_ ? &death_ : &closed_;
  }
  [[nodiscard]] bool is_shared_memory() const noexcept override { return peer_heap_.has_value(); }

  PeerHeap* peer_heap() override { return peer_heap_ ? &*peer_heap_ : nullptr; }

 private:
  Duration delay() {
    return network_.in_lockstep ? Duration(1)
                                : Duration(network_.random() % (1U << 20U)) % outgoing_.slowest;
  }

  Network& network_;
  int rank_;
  int peer_;
  NetworkUsage& usage_;
  Network::Pipe& outgoing_;
  Network::Pipe& incoming_;
  LinkFailure death_;
  LinkFailure closed_{"the connection to it was closed"};
  std::optional<PeerHeap> peer_heap_;
  Frame shown_;
  bool is_shown_ = false;
  bool asked_for_body_ = false;
  MutableBytes place_;
  std::optional<std::pair<StoredFrame, Bytes>> borrowed_;  ///< A head, and a body in its place.
};

class SimulatedTransport final : public Transport {
 public:
  SimulatedTransport(Network& network, int rank, int first_launched, int launched)
      : network_(network),
        rank_(rank),
        first_launched_(first_launched),
        launched_(launched),
        incoming_peers_(network.incoming_peers[rank]) {}

  [[nodiscard]] std::string_view name() const noexcept override { return "simulated"; }
  [[nodiscard]] bool serves(int /*rank*/) const noexcept override { return true; }
  [[nodiscard]] bool shares_memory() const noexcept override { return !network_.heaps.empty(); }
  [[nodiscard]] bool connects_on_demand() const noexcept override { return !shares_memory(); }

  [[nodiscard]] bool links_to_joined_peers() const noexcept override { return true; }

  void add_peer(PeerId peer, const Contact& contact) override {
    joined_[peer] = contact.process_id;
    if (network_.unconnected.erase({contact.process_id, rank_}) == 0) {
      network_.unconnected.insert({rank_, contact.process_id});
    }
  }
  void remove_peer(PeerId peer) noexcept override {
    network_.closed.insert({rank_, joined_.extract(peer).mapped()});
    links_.erase(peer);
  }

  Link& link_to(PeerId peer) override {
    const int rank = peer < launched_ ? first_launched_ + peer : joined_.at(peer);
    if (peer < launched_ && !network_.pipes.contains({rank_, rank}) && connects_on_demand()) {
      network_.incoming_peers[rank].push_back(rank_);
    }
    return links_.try_emplace(peer, network_, rank_, rank).first->second;
  }

  std::optional<int> next_incoming_peer() override {
    const auto found = std::ranges::find_if(
        incoming_peers_, [this](int each) { return !network_.is_cut(rank_, each); });
    if (found == incoming_peers_.end()) {
      return std::nullopt;
    }
    const int caller = *found;
    incoming_peers_.erase(found);
    return caller - first_launched_;
  }

 private:
  Network& network_;
  int rank_;
  int first_launched_;
  int launched_;
  std::map<PeerId, int> joined_;
  std::vector<int>& incoming_peers_;
  std::map<int, SimulatedLink> links_;
};

}  // namespace

Network::Network(std::uint64_t seed, std::vector<int> host_of_rank)
    : random(seed), hosts(std::move(host_of_rank)), usage(hosts.size()) {}

Network::Pipe& Network::pipe(int from, int to) {
  Pipe& result = pipes[{from, to}];
  if (result.capacity == 0) {
    result.capacity = 1 + (random() % 6);
    result.slowest = Duration(1U << (random() % 18));
  }
  return result;
}

std::optional<TimePoint> Network::next_arrival() const {
  std::optional<TimePoint> next;
  for (const auto& [ends, each] : pipes) {
    if (!each.frames.empty() && each.frames.front().arrival > time) {
      next = std::min(next.value_or(TimePoint::max()), each.frames.front().arrival);
    }
  }
  return next;
}

std::unique_ptr<Transport> Network::transport_for(int rank, int first_launched, int launched) {
  return std::make_unique<SimulatedTransport>(*this, rank, first_launched, launched);
}

}  // namespace test
