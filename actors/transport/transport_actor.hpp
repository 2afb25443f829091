#pragma once

#include "actors/messages.hpp"
#include "actors/transport/transfer.hpp"
#include "runtime/loop/backoff.hpp"
#include "runtime/system/settings.hpp"
#include "transport/endpoint.hpp"
#include "transport/transport.hpp"

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <unordered_map>
#include <vector>

namespace antiphon {

/// Owns one transport: its endpoints with their send queues, their heartbeats, and the transfers of
/// large messages. It polls the links, and tells the rank actor what has arrived.
class TransportActor {
 public:
  struct Config {
    std::unique_ptr<Transport> transport;
    PeerId own_peer = 0;
    Settings settings;
    std::shared_ptr<Heap> heap;  ///< Null where there is no shared memory.
    TransportAddress self;
    RankAddress rank;
  };

  explicit TransportActor(Config config);

  [[nodiscard]] bool is_halted() const noexcept { return is_halted_; }

  void on(const message::Poll& poll);
  void on(const message::Connect& request) { peer(request.peer); }
  void on(const message::OpenPorts& request);
  void on(const message::AddPeer& request);
  void on(const message::RemovePeer& request);
  void on(const message::SendFrame& request);
  void on(const message::NotifyWhenSent& request);
  void on(const message::ReleaseFrame& request);
  void on(const message::Disconnect& request);
  void on(const message::ExpectLinkFailure& request);
  void on(const message::Heartbeat& request);
  void on(message::StartSend& request);
  void on(message::StartReceive& request);
  void on(message::StartDownload& request);
  void on(const message::CancelTransfer& request) { transfers_.erase(request.id); }
  void on(const message::CheckTransfer& request);
  void on(const message::ReadDiagnostics& request) const;
  void on(const message::Halt& halt);
  void on(const message::CloseTransport& request) { transport_->close(request.all_said_goodbye); }

 private:
  struct Peer {
    /// An operation that waits for frames to leave the process.
    struct SendWait {
      std::uint64_t frames;
      std::shared_ptr<Operation> operation;
    };

    Peer(PeerId id, Link& link) : endpoint(id, link) {}

    Endpoint endpoint;
    std::deque<SendWait> send_waits;
    bool is_parked = false;
    std::optional<std::uint64_t> traffic_at_last_check;  ///< For `park_idle_links`.
    int frames_left_in_turn = 0;
    bool has_had_frame = false;  ///< In the last turn.
    bool expects_failure = false;
    bool has_reported_end = false;  ///< By `LinkFailed` or `EndpointClosed`.

    // As of the last `Heartbeat`.
    std::uint64_t frames_posted = 0;
    std::uint64_t receive_activity = 0;
    int quiet_heartbeats = 0;
  };

  struct ActiveTransfer {
    std::unique_ptr<Transfer> transfer;
    Endpoint* source = nullptr;          ///< Null unless it receives chunks.
    std::uint64_t checked_activity = 0;  ///< The source's, as of the last `CheckTransfer`.
    bool is_polled = false;              ///< It is in `polled_transfers_`.
    bool has_yielded = false;
  };

  /// Connects to the peer if that has not been done, and makes sure that its link is polled.
  Peer& peer(PeerId id) {
    Peer* const found = peers_.find(id);
    return found != nullptr && !found->is_parked ? *found : start_polling(id);
  }
  [[gnu::cold, gnu::noinline]] Peer& start_polling(PeerId id);
  /// Stops polling the links that have been idle for a while. So idle clients cost a server no
  /// time.
  [[gnu::cold, gnu::noinline]] void park_idle_links();
  [[nodiscard]] bool try_to_park(Peer& peer);

  void poll_outgoing(Peer& peer);
  void poll_incoming(Peer& peer);
  [[gnu::cold, gnu::noinline]] void report_end_of_link(Peer& peer, const LinkFailure* failure);
  [[gnu::noinline]] void on_chunk(Peer& peer, const Frame& chunk);
  void notify_when_sent(Peer& peer, Operation& operation);
  [[gnu::noinline]] void report_sent_frames(Peer& peer);
  [[gnu::cold, gnu::noinline]] void poll_after_halt(Peer& peer);
  [[gnu::cold, gnu::noinline]] void prepare_to_sleep();
  [[nodiscard]] bool needs_polling() const;
  [[gnu::cold, gnu::noinline]] void close_removed_links();

  template <class Make>
  void start_transfer(TransferId id, Endpoint* source, Make make);
  [[gnu::noinline]] void advance_transfer(TransferId id);
  [[gnu::noinline]] void poll_transfers();

  std::unique_ptr<Transport> transport_;
  PeerId own_peer_;
  Settings settings_;
  std::shared_ptr<Heap> heap_;
  TransportAddress self_;
  RankAddress rank_;
  Loop& loop_;
  bool is_passive_;
  bool parks_links_;
  unsigned polls_ = 0;
  TimePoint next_idle_check_;

  PeerMap<Peer> peers_;
  std::vector<Peer*> polled_peers_;  ///< All but those that are parked.
  /// Removed peers that may be alive, and whose links have not taken their eviction notices yet.
  std::vector<std::unique_ptr<Peer>> removed_peers_;
  Counters removed_traffic_;
  std::unordered_map<TransferId, ActiveTransfer> transfers_;
  /// The transfers that have yielded, or that wait for a GPU, which wakes nobody.
  std::vector<TransferId> polled_transfers_;
  Backoff gpu_backoff_;
  bool is_prepared_to_sleep_ = false;
  bool is_halted_ = false;
};

}  // namespace antiphon
