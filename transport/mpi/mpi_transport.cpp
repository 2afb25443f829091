#include "transport/mpi/mpi_transport.hpp"

#include <algorithm>
#include <list>
#include <map>
#include <utility>

namespace antiphon {
namespace {

using namespace std::chrono_literals;

// The limits on one link's sends in flight. Beyond them, frames wait in the layer above.
constexpr std::size_t max_sending_frames = 64;
constexpr std::size_t max_sending_bytes = 4 * max_body_bytes;
/// How many unread frames are taken from MPI, on average for each link. Further frames wait in MPI.
constexpr std::size_t max_receiving_frames = 16;
constexpr std::size_t max_spare_buffers = 16;

/// MPI has no descriptor to sleep on. So a rank sleeps for a fraction of the time that it has been
/// idle.
constexpr Duration min_sleep = 1ms;
constexpr Duration max_sleep = 8ms;
constexpr int idle_time_per_sleep = 8;

/// A frame in the transport's own memory. The message's MPI tag is the size of the frame's header.
struct Packet {
  std::vector<std::byte> memory;
  std::size_t bytes = 0;
  MPI_Request request = mpi::library().request_null;
  Frame frame;
};

constexpr std::size_t body_offset(std::size_t header_bytes) noexcept {
  return round_up(header_bytes, 8);
}

/// Packets move between lists by splicing, which allocates nothing.
using Packets = std::list<Packet>;

/// The packets that MPI may still use after their transport has closed. They are never freed.
/// Guarded by `mpi::call_mutex`.
Packets& abandoned_packets() {
  static Packets& packets = *new Packets;
  return packets;
}

/// The state that the links of one transport share.
struct SharedState {
  std::shared_ptr<mpi::Communicator> communicator;
  Packets spare;
  Packets& abandoned = abandoned_packets();
  std::size_t receiving = 0;
  bool active = false;  ///< Whether a frame has moved since the last sleep.
  bool failed = false;
  LinkFailure failure{"an MPI call on the link to it failed"};

  Packet& append_packet(Packets& queue, std::size_t bytes) {
    Packet& packet = spare.empty() ? spare.emplace_back() : spare.front();
    packet.memory.resize(std::max(bytes, packet.memory.size()));
    packet.bytes = bytes;
    queue.splice(queue.end(), spare, spare.begin());
    active = true;
    return packet;
  }

  void recycle_front(Packets& queue) noexcept {
    spare.splice(spare.begin(), queue, queue.begin());
    if (spare.size() > max_spare_buffers) {
      spare.pop_back();
    }
  }

  bool succeeded(int result) noexcept {
    failed = failed || result != MPI_SUCCESS;
    return result == MPI_SUCCESS;
  }

  bool finished(Packet& packet) noexcept {
    int done = 0;
    return packet.request == mpi::library().request_null ||
           (succeeded(mpi::library().test(&packet.request, &done, MPI_STATUS_IGNORE)) && done != 0);
  }
};

class MpiLink final : public Link {
 public:
  MpiLink(SharedState& shared, PeerId peer) : shared_(shared), peer_(peer) {}

  bool has_room(std::size_t body_bytes) override {
    return sending_.size() < max_sending_frames && sending_bytes_ + body_bytes <= max_sending_bytes;
  }

  void send(const Frame& frame) override {
    const std::size_t offset = body_offset(frame.header.size());
    Packet& packet = shared_.append_packet(sending_, offset + frame.body.size());
    copy_bytes(packet.memory.data(), frame.header);
    copy_bytes(packet.memory.data() + offset, frame.body);
    sending_bytes_ += packet.bytes;
    const std::scoped_lock lock(mpi::call_mutex());
    shared_.succeeded(mpi::library().isend(
        packet.memory.data(), static_cast<int>(packet.bytes), mpi::library().byte_type, peer_,
        static_cast<int>(frame.header.size()), shared_.communicator->get(), &packet.request));
  }

  [[nodiscard]] bool flushed() const override { return sending_.empty(); }
  [[nodiscard]] std::uint64_t unsent_frames() const override { return sending_.size(); }

  const Frame* peek() override { return arrived_.empty() ? nullptr : &arrived_.front().frame; }

  void pop() override {
    shared_.recycle_front(arrived_);
    --shared_.receiving;
  }

  [[nodiscard]] const LinkFailure* failure() const override {
    return shared_.failed ? &shared_.failure : nullptr;
  }

  void start_receiving(MPI_Message& message, const MPI_Status& status) {
    int count = 0;
    mpi::library().get_count(&status, mpi::library().byte_type, &count);
    const auto bytes = static_cast<std::size_t>(count);
    const auto header_bytes = static_cast<std::size_t>(status.MPI_TAG);
    if (body_offset(header_bytes) > bytes || bytes > max_header_bytes + max_body_bytes) {
      shared_.failed = true;
      return;
    }
    Packet& packet = shared_.append_packet(receiving_, bytes);
    const Bytes all(packet.memory.data(), bytes);
    packet.frame = {all.first(header_bytes), all.subspan(body_offset(header_bytes))};
    ++shared_.receiving;
    shared_.succeeded(mpi::library().imrecv(packet.memory.data(), count, mpi::library().byte_type,
                                            &message, &packet.request));
  }

  void test_requests() {
    while (!sending_.empty() && shared_.finished(sending_.front())) {
      sending_bytes_ -= sending_.front().bytes;
      shared_.recycle_front(sending_);
    }
    while (!receiving_.empty() && shared_.finished(receiving_.front())) {
      arrived_.splice(arrived_.end(), receiving_, receiving_.begin());
    }
  }

  /// Returns whether no frame was in flight or unread.
  bool close() noexcept {
    const bool clean = sending_.empty() && receiving_.empty() && arrived_.empty();
    const std::scoped_lock lock(mpi::call_mutex());
    shared_.abandoned.splice(shared_.abandoned.end(), sending_);
    shared_.abandoned.splice(shared_.abandoned.end(), receiving_);
    return clean;
  }

 private:
  SharedState& shared_;
  PeerId peer_;  ///< Also the peer's rank in the communicator.
  Packets sending_;
  std::size_t sending_bytes_ = 0;
  Packets receiving_;
  Packets arrived_;
};

class MpiTransport final : public Transport {
 public:
  MpiTransport(std::shared_ptr<mpi::Communicator> communicator, const std::vector<PeerId>& peers) {
    shared_.communicator = std::move(communicator);
    for (const PeerId peer : peers) {
      links_.try_emplace(peer, shared_, peer);
    }
  }

  [[nodiscard]] std::string_view name() const noexcept override { return "mpi"; }

  [[nodiscard]] bool serves(PeerId peer) const noexcept override { return links_.contains(peer); }
  Link& link_to(PeerId peer) override { return links_.at(peer); }

  void progress() override {
    const std::scoped_lock lock(mpi::call_mutex());
    // Open MPI's probe checks for a message before it makes progress. So a miss is retried when
    // this may be the last poll before a sleep.
    if (!probe() && std::exchange(about_to_sleep_, false)) {
      probe();
    }
    for (auto& entry : links_) {
      entry.second.test_requests();
    }
  }

  Duration prepare_to_sleep() noexcept override {
    const TimePoint now = TimePoint::clock::now();
    if (std::exchange(shared_.active, false)) {
      idle_since_ = now;
    }
    about_to_sleep_ = true;
    return std::clamp<Duration>((now - idle_since_) / idle_time_per_sleep, min_sleep, max_sleep);
  }

  void close(bool orderly) noexcept override {
    for (auto& entry : links_) {
      orderly = entry.second.close() && orderly;
    }
    if (!orderly) {
      shared_.communicator->abandon();
    }
  }

 private:
  /// Starts to receive the next message, if one has arrived and there is room. Returns whether it
  /// did.
  bool probe() {
    int found = 0;
    MPI_Message message{};
    MPI_Status status{};
    if (shared_.failed || shared_.receiving >= max_receiving_frames * links_.size() ||
        !shared_.succeeded(mpi::library().improbe(
            MPI_ANY_SOURCE, MPI_ANY_TAG, shared_.communicator->get(), &found, &message, &status)) ||
        found == 0) {
      return false;
    }
    links_.at(status.MPI_SOURCE).start_receiving(message, status);
    return true;
  }

  SharedState shared_;
  std::map<PeerId, MpiLink> links_;
  TimePoint idle_since_ = TimePoint::clock::now();
  bool about_to_sleep_ = false;
};

}  // namespace

std::unique_ptr<Transport> make_mpi_transport(std::shared_ptr<mpi::Communicator> communicator,
                                              const std::vector<PeerId>& peers) {
  return std::make_unique<MpiTransport>(std::move(communicator), peers);
}

}  // namespace antiphon
