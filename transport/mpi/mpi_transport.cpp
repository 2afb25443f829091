#include "transport/mpi/mpi_transport.hpp"

#include "runtime/system/insist.hpp"

#include <algorithm>
#include <deque>
#include <map>
#include <utility>

namespace antiphon {
namespace {

using namespace std::chrono_literals;

// What a link may have in flight. When it is full, frames wait in the layer above.
constexpr std::size_t max_sending_frames = 64;
constexpr std::size_t max_sending_bytes = 4 * max_body_bytes;
/// Frames taken from MPI and not yet read, for each link on average. More wait inside MPI.
constexpr std::size_t max_receiving_frames = 16;
constexpr std::size_t max_spare_buffers = 16;

/// MPI has no descriptor to sleep on. A rank naps for a part of the time that has been quiet.
constexpr Duration shortest_nap = 1ms;
constexpr Duration longest_nap = 8ms;
constexpr int quiet_per_nap = 8;

/// A frame in the transport's own memory. The MPI tag is the size of its head.
struct Packet {
  std::vector<std::byte> memory;
  std::size_t bytes = 0;
  MPI_Request request = MPI_REQUEST_NULL;
  Frame frame;
};

constexpr std::size_t body_offset(std::size_t head_bytes) noexcept {
  return round_up(head_bytes, 8);
}

/// What the links of one transport share.
struct Common {
  std::shared_ptr<mpi::Communicator> communicator;
  std::vector<std::vector<std::byte>> spare;
  std::size_t receiving = 0;
  bool active = false;  ///< A frame has moved since the last nap.
  bool failed = false;
  LinkFailure failure{"an MPI call on the link to it failed"};

  Packet make_packet(std::size_t bytes) {
    Packet packet;
    if (!spare.empty()) {
      packet.memory = std::move(spare.back());
      spare.pop_back();
    }
    packet.memory.resize(std::max(bytes, packet.memory.size()));
    packet.bytes = bytes;
    active = true;
    return packet;
  }

  void recycle(Packet& packet) {
    if (spare.size() < max_spare_buffers) {
      spare.push_back(std::move(packet.memory));
    }
  }

  bool succeeded(int result) noexcept {
    failed = failed || result != MPI_SUCCESS;
    return result == MPI_SUCCESS;
  }

  bool finished(Packet& packet) noexcept {
    int done = 0;
    return packet.request == MPI_REQUEST_NULL ||
           (succeeded(MPI_Test(&packet.request, &done, MPI_STATUS_IGNORE)) && done != 0);
  }
};

// The analyser expects a request to be waited for in the function that starts it.
// NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker)
class MpiLink final : public Link {
 public:
  MpiLink(Common& common, int peer) : common_(common), peer_(peer) {}

  bool has_room(std::size_t body_bytes) override {
    return sending_.size() < max_sending_frames && sending_bytes_ + body_bytes <= max_sending_bytes;
  }

  void send(const Frame& frame) override {
    const std::size_t offset = body_offset(frame.header.size());
    Packet& packet = sending_.emplace_back(common_.make_packet(offset + frame.body.size()));
    copy_bytes(packet.memory.data(), frame.header);
    copy_bytes(packet.memory.data() + offset, frame.body);
    sending_bytes_ += packet.bytes;
    const std::scoped_lock lock(mpi::call_mutex());
    common_.succeeded(MPI_Isend(packet.memory.data(), static_cast<int>(packet.bytes), MPI_BYTE,
                                peer_, static_cast<int>(frame.header.size()),
                                common_.communicator->get(), &packet.request));
  }

  [[nodiscard]] bool flushed() const override { return sending_.empty(); }
  [[nodiscard]] std::uint64_t unsent_frames() const override { return sending_.size(); }
  [[nodiscard]] bool sends_at_once() const noexcept override { return false; }

  const Frame* peek() override { return arrived_ > 0 ? &receiving_.front().frame : nullptr; }

  void pop() override {
    common_.recycle(receiving_.front());
    receiving_.pop_front();
    --arrived_;
    --common_.receiving;
  }

  [[nodiscard]] const LinkFailure* failure() const override {
    return common_.failed ? &common_.failure : nullptr;
  }

  void start_receiving(MPI_Message& message, const MPI_Status& status) {
    int count = 0;
    MPI_Get_count(&status, MPI_BYTE, &count);
    const auto bytes = static_cast<std::size_t>(count);
    const auto head_bytes = static_cast<std::size_t>(status.MPI_TAG);
    if (body_offset(head_bytes) > bytes || bytes > max_header_bytes + max_body_bytes) {
      common_.failed = true;
      return;
    }
    Packet& packet = receiving_.emplace_back(common_.make_packet(bytes));
    const Bytes all(packet.memory.data(), bytes);
    packet.frame = {all.first(head_bytes), all.subspan(body_offset(head_bytes))};
    ++common_.receiving;
    common_.succeeded(MPI_Imrecv(packet.memory.data(), count, MPI_BYTE, &message, &packet.request));
  }

  void test_requests() {
    while (!sending_.empty() && common_.finished(sending_.front())) {
      sending_bytes_ -= sending_.front().bytes;
      common_.recycle(sending_.front());
      sending_.pop_front();
    }
    while (arrived_ < receiving_.size() && common_.finished(receiving_[arrived_])) {
      ++arrived_;
    }
  }

  /// Returns whether nothing was in flight.
  bool close() {
    const bool clean = sending_.empty() && receiving_.empty();
    if (!clean) {
      for (std::deque<Packet>* packets : {&sending_, &receiving_}) {
        const auto kept = insist([] { return std::make_shared<std::deque<Packet>>(); });
        kept->swap(*packets);
        insist([&] { mpi::keep_forever(kept); });
      }
    }
    return clean;
  }

 private:
  Common& common_;
  int peer_;
  std::deque<Packet> sending_;
  std::size_t sending_bytes_ = 0;
  std::deque<Packet> receiving_;
  std::size_t arrived_ = 0;  ///< How many at the front of `receiving_` are complete.
};
// NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker)

class MpiTransport final : public Transport {
 public:
  MpiTransport(std::shared_ptr<mpi::Communicator> communicator, const std::vector<int>& peers) {
    common_.communicator = std::move(communicator);
    for (const int peer : peers) {
      links_.try_emplace(peer, common_, peer);
    }
  }

  [[nodiscard]] std::string_view name() const noexcept override { return "mpi"; }

  [[nodiscard]] bool serves(int rank) const noexcept override { return links_.contains(rank); }
  Link& link_to(int rank) override { return links_.at(rank); }

  void progress() override {
    const std::scoped_lock lock(mpi::call_mutex());
    // Open MPI's probe looks first and only then makes progress, so a miss is worth a second look
    // when this may be the last poll before a nap.
    if (!probe() && std::exchange(about_to_nap_, false)) {
      probe();
    }
    for (auto& entry : links_) {
      entry.second.test_requests();
    }
  }

  Duration prepare_to_sleep() noexcept override {
    const TimePoint now = TimePoint::clock::now();
    if (std::exchange(common_.active, false)) {
      quiet_since_ = now;
    }
    about_to_nap_ = true;
    return std::clamp<Duration>((now - quiet_since_) / quiet_per_nap, shortest_nap, longest_nap);
  }

  void close(bool orderly) noexcept override {
    for (auto& entry : links_) {
      orderly = entry.second.close() && orderly;
    }
    if (!orderly) {
      common_.communicator->abandon();
    }
  }

 private:
  /// Starts to receive the next message, if there is one and room for it.
  bool probe() {
    int found = 0;
    MPI_Message message{};
    MPI_Status status{};
    if (common_.failed || common_.receiving >= max_receiving_frames * links_.size() ||
        !common_.succeeded(MPI_Improbe(MPI_ANY_SOURCE, MPI_ANY_TAG, common_.communicator->get(),
                                       &found, &message, &status)) ||
        found == 0) {
      return false;
    }
    links_.at(status.MPI_SOURCE).start_receiving(message, status);
    return true;
  }

  Common common_;
  std::map<int, MpiLink> links_;
  TimePoint quiet_since_ = TimePoint::clock::now();
  bool about_to_nap_ = false;
};

}  // namespace

std::unique_ptr<Transport> make_mpi_transport(std::shared_ptr<mpi::Communicator> communicator,
                                              const std::vector<int>& peers) {
  return std::make_unique<MpiTransport>(std::move(communicator), peers);
}

}  // namespace antiphon
