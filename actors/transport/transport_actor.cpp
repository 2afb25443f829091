#include "actors/transport/transport_actor.hpp"

#include "transport/tcp/frame_reader.hpp"

#include <chrono>
#include <optional>
#include <utility>

namespace antiphon {
namespace {

/// How many frames of one peer are handled before the other peers get their turn.
constexpr int max_frames_per_turn = 64;

/// How often a link is polled while frames wait in the kernel, whose progress wakes nobody.
constexpr std::chrono::milliseconds kernel_queue_poll{1};

/// A link is parked after one to two intervals without traffic (`antiphon-bench-rpc --tables
/// idle`). Its next frame then costs a system call at each end.
constexpr std::chrono::milliseconds idle_check_interval{1};
constexpr unsigned polls_per_clock_reading = 256;

void add_traffic(Counters& counters, const Endpoint& endpoint) noexcept {
  counters.frames_sent += endpoint.sent().frames;
  counters.bytes_sent += endpoint.sent().bytes;
  counters.cuda_ipc_bytes += endpoint.cuda_ipc_bytes();
  counters.frames_received += endpoint.received().frames;
  counters.bytes_received += endpoint.received().bytes;
}

}  // namespace

TransportActor::TransportActor(Config config)
    : transport_(std::move(config.transport)),
      own_peer_(config.own_peer),
      settings_(std::move(config.settings)),
      heap_(transport_->shares_memory() ? std::move(config.heap) : nullptr),
      self_(config.self),
      rank_(config.rank),
      loop_(self_.loop()),
      is_passive_(transport_->is_passive()),
      parks_links_(transport_->links_to_service_peers()) {
  if (transport_->links_to_service_peers()) {
    settings_.network_chunk_bytes = max_tcp_body_bytes;
  }
  transport_->watch(loop_.poller());
  request_poll(self_);
}

TransportActor::Peer& TransportActor::start_polling(PeerId id) {
  Peer* found = peers_.find(id);
  if (found == nullptr) {
    found = &peers_.add(id, id, transport_->link_to(id));
    send(rank_, message::PeerConnected{{}, id, &found->endpoint});
  } else {
    transport_->set_parked(id, false);
    found->traffic_at_last_check.reset();
  }
  polled_peers_.push_back(found);
  found->is_parked = false;
  return *found;
}

void TransportActor::park_idle_links() {
  if (const TimePoint now = loop_.clock().now(); now >= next_idle_check_) {
    next_idle_check_ = now + idle_check_interval;
    std::erase_if(polled_peers_, [this](Peer* each) { return try_to_park(*each); });
  }
}

bool TransportActor::try_to_park(Peer& peer) {
  Endpoint& endpoint = peer.endpoint;
  const std::uint64_t traffic = endpoint.frames_posted() + endpoint.receive_activity();
  if (std::exchange(peer.traffic_at_last_check, traffic) != traffic || !endpoint.is_flushed() ||
      endpoint.has_room_waiters() || !peer.send_waits.empty()) {
    return false;
  }
  transport_->set_parked(endpoint.peer(), true);
  // The link does not report what has happened before that call.
  peer.is_parked = endpoint.peek() == nullptr && endpoint.link().failure() == nullptr;
  if (!peer.is_parked) {
    transport_->set_parked(endpoint.peer(), false);
  }
  return peer.is_parked;
}

// Joined peers and service peers.

void TransportActor::on(const message::OpenPorts& request) {
  transport_->open(*request.ports);
  is_passive_ = transport_->is_passive();
  request_poll(self_);
}

void TransportActor::on(const message::AddPeer& request) {
  request.link ? transport_->add_service_peer(request.peer, request.link)
               : transport_->add_peer(request.peer, *request.contact);
  is_passive_ = transport_->is_passive();
  request_poll(self_);
}

void TransportActor::on(const message::RemovePeer& request) {
  if (auto removed = peers_.extract(request.peer)) {
    std::erase(polled_peers_, removed.get());
    add_traffic(removed_traffic_, removed->endpoint);
    if (transport_->links_to_service_peers()) {
      transport_->remove_peer(request.peer);
      is_passive_ = transport_->is_passive();
    } else {
      removed_peers_.push_back(std::move(removed));
    }
  }
  close_removed_links();
}

// Without its eviction notice, a frozen peer would take the closed link for this rank's exit.
void TransportActor::close_removed_links() {
  std::erase_if(removed_peers_, [this](const std::unique_ptr<Peer>& removed) {
    Endpoint& endpoint = removed->endpoint;
    endpoint.flush();
    while (const Frame* const frame = endpoint.peek()) {  // A TCP link shows its end after these.
      endpoint.pop(*frame);
    }
    const bool can_close = endpoint.is_flushed() || endpoint.link().failure() != nullptr;
    if (can_close) {
      transport_->remove_peer(endpoint.peer());
    }
    return can_close;
  });
}

// Polling.

[[gnu::hot, gnu::flatten]] void TransportActor::on(const message::Poll& poll) {
  if (!is_passive_ || needs_polling()) {
    request_poll(self_);
  }
  if (poll.is_before_sleep) {
    prepare_to_sleep();
  } else if (is_prepared_to_sleep_ && !loop_.is_asleep()) {
    is_prepared_to_sleep_ = false;
    transport_->wake_up();
  }
  transport_->progress();
  while (const auto caller = transport_->next_incoming_peer()) {
    peer(*caller);
  }
  if (is_halted_) [[unlikely]] {
    peers_.for_each([this](Peer& each) { poll_after_halt(each); });
    return;
  }
  if (!transfers_.empty()) {
    loop_.note_busy();
    poll_transfers();
  }
  if (parks_links_ && ++polls_ % polls_per_clock_reading == 0) [[unlikely]] {
    park_idle_links();
  }
  for (Peer* const polled : polled_peers_) {
    Peer& each = *polled;
    poll_outgoing(each);
    // Looking for a second frame costs a cache miss, so it is done only if frames are queueing up.
    each.frames_left_in_turn = each.has_had_frame ? max_frames_per_turn : 1;
    each.has_had_frame = false;
    poll_incoming(each);
  }
}

bool TransportActor::needs_polling() const {
  const Peer* const own = peers_.find(own_peer_);
  return !transfers_.empty() ||
         (own != nullptr && !own->has_reported_end &&
          (own->endpoint.frames_posted() != own->endpoint.received().frames ||
           own->endpoint.is_closed()));
}

void TransportActor::prepare_to_sleep() {
  is_prepared_to_sleep_ = true;
  loop_.limit_sleep(transport_->prepare_to_sleep());
  if (!polled_transfers_.empty()) {
    loop_.limit_sleep(gpu_backoff_.sleep_time());
  }
  for (const Peer* const each : polled_peers_) {
    if (!each->send_waits.empty() && (each->endpoint.is_flushed() || each->endpoint.is_closed())) {
      loop_.limit_sleep(kernel_queue_poll);
    }
  }
}

void TransportActor::poll_outgoing(Peer& peer) {
  Endpoint& endpoint = peer.endpoint;
  if (endpoint.flush()) {
    loop_.note_progress();
  }
  if (const auto waiter = endpoint.next_with_room()) {
    waiter->is_collective ? send(rank_, message::RoomAvailable{waiter->id})
                          : advance_transfer(waiter->id);
    loop_.note_progress();
  }
  if (!peer.send_waits.empty()) {
    report_sent_frames(peer);
  }
}

void TransportActor::poll_incoming(Peer& peer) {
  Endpoint& endpoint = peer.endpoint;
  if (endpoint.is_frame_lent()) {
    return;
  }
  // In this order: a frame that was sent before a failure is there once the failure shows.
  const LinkFailure* const failure = endpoint.link().failure();
  const Frame* frame = endpoint.peek();
  if (frame == nullptr) {
    if (failure != nullptr || peer.expects_failure || !endpoint.is_receiving()) [[unlikely]] {
      report_end_of_link(peer, failure);
    }
  } else if (is_chunk(*frame)) {
    on_chunk(peer, *frame);
  } else if (frame = frame->unread_bytes == 0 ? frame : endpoint.read_body(); frame != nullptr) {
    endpoint.set_frame_lent(true);
    peer.has_had_frame = true;
    send(rank_, message::FrameArrived{endpoint.peer(), endpoint.received().frames, frame});
  }
  if (is_prepared_to_sleep_ && failure == nullptr && endpoint.link().failure() != nullptr) {
    loop_.note_progress();  // Reading has found a failure, which the next turn must report.
  }
}

void TransportActor::report_end_of_link(Peer& peer, const LinkFailure* failure) {
  const Endpoint& endpoint = peer.endpoint;
  if (peer.has_reported_end) {
    return;
  }
  if (endpoint.is_receiving()) {
    peer.has_reported_end = true;
    send(rank_, message::LinkFailed{endpoint.peer(),
                                    failure != nullptr ? *failure : LinkFailure::hang_up()});
  } else if (endpoint.is_closed() && peer.send_waits.empty()) {
    peer.has_reported_end = true;
    send(rank_, message::EndpointClosed{endpoint.peer()});
  }
}

void TransportActor::on_chunk(Peer& peer, const Frame& chunk) {
  Endpoint& endpoint = peer.endpoint;
  const auto header = header_of<ChunkHeader>(chunk);
  const auto transfer = transfers_.find(header.stream);
  loop_.note_progress();
  if (!endpoint.is_disconnected() && header.is_collective != 0) {
    send(rank_, message::ChunkArrived{endpoint.peer(), endpoint.received().frames, header.stream});
  } else if (!endpoint.is_disconnected() && transfer != transfers_.end() &&
             transfer->second.source == &endpoint) {
    advance_transfer(header.stream);
  } else if (header.stream == cuda_ipc_stream && header.is_collective == 0 &&
             endpoint.is_shared_memory()) {
    CudaIpcLink::of(endpoint).on_control(chunk);
    endpoint.pop(chunk);
  } else {
    ChunkStream::pop(endpoint, chunk);  // Its transfer has been cancelled.
  }
}

[[gnu::hot, gnu::flatten]] void TransportActor::on(const message::ReleaseFrame& request) {
  Peer& source = peer(request.peer);
  Endpoint& endpoint = source.endpoint;
  if (endpoint.received().frames != request.number) {
    return;
  }
  endpoint.set_frame_lent(false);
  if (const Frame* const frame = endpoint.peek()) {
    endpoint.pop(*frame);
  }
  if (request.is_last) {
    endpoint.stop_receiving();
    request_poll(self_);
  }
  if (--source.frames_left_in_turn > 0) {
    poll_incoming(source);
  }
}

// The process may live on after a halt, and over MPI even its end would not show. So the rank
// actor's goodbyes are still sent, and what the peers send until they have heard is dropped.
void TransportActor::poll_after_halt(Peer& peer) {
  if (peer.endpoint.flush()) {
    loop_.note_progress();
  }
  if (const Frame* const frame = peer.endpoint.peek()) {
    peer.endpoint.pop(*frame);
    loop_.note_progress();
  }
}

// Sending frames.

[[gnu::hot, gnu::flatten]] void TransportActor::on(const message::SendFrame& request) {
  Peer& target = peer(request.peer);
  target.endpoint.send({request.header.bytes(), request.body});
  if (request.is_last) {
    target.endpoint.stop_sending();
  }
  if (request.notify != nullptr) {
    notify_when_sent(target, *request.notify);
  }
  if (request.peer == own_peer_ || !target.endpoint.is_flushed()) {
    request_poll(self_);
    loop_.note_busy();
  }
}

void TransportActor::on(const message::NotifyWhenSent& request) {
  notify_when_sent(peer(request.peer), *request.operation);
}

void TransportActor::notify_when_sent(Peer& peer, Operation& operation) {
  const Endpoint& endpoint = peer.endpoint;
  if (endpoint.is_disconnected() || (peer.send_waits.empty() && endpoint.has_sent_all())) {
    send(rank_, message::FrameSent{endpoint.peer(), !endpoint.is_disconnected(),
                                   detail::unowned(operation)});
  } else {
    peer.send_waits.push_back({endpoint.frames_posted(), share(operation)});
  }
}

void TransportActor::report_sent_frames(Peer& peer) {
  const Endpoint& endpoint = peer.endpoint;
  // Not too many at once, since each takes a slot of the scheduler's ring.
  for (int count = 0; !peer.send_waits.empty() && count < max_frames_per_turn; ++count) {
    Peer::SendWait& wait = peer.send_waits.front();
    const bool has_left = endpoint.has_sent(wait.frames);
    if (!has_left && !endpoint.is_closed()) {
      return;
    }
    send(rank_, message::FrameSent{endpoint.peer(), has_left, std::move(wait.operation)});
    peer.send_waits.pop_front();
  }
}

// Liveness.

void TransportActor::on(const message::Disconnect& request) {
  Peer& target = peer(request.peer);
  Endpoint& endpoint = target.endpoint;
  for (Peer::SendWait& wait : std::exchange(target.send_waits, {})) {
    send(rank_, message::FrameSent{request.peer, endpoint.has_sent(wait.frames),
                                   std::move(wait.operation)});
  }
  endpoint.disconnect(request.last_frame ? std::optional(request.last_frame->frame())
                                         : std::nullopt);
}

void TransportActor::on(const message::ExpectLinkFailure& request) {
  Peer& target = peer(request.peer);
  target.expects_failure = !target.endpoint.link().reports_eof_after_data();
}

void TransportActor::on(const message::Heartbeat& /*request*/) {
  close_removed_links();
  peers_.for_each([this](Peer& each) {
    Endpoint& endpoint = each.endpoint;
    if (endpoint.peer() == own_peer_ || !endpoint.is_receiving() || endpoint.is_disconnected()) {
      return;
    }
    // Any frame shows that this rank is alive, so a link that is in use carries no heartbeats.
    if (endpoint.frames_posted() == each.frames_posted) {
      endpoint.send({object_bytes(ControlHeader{.kind = FrameKind::heartbeat}), {}});
    }
    each.frames_posted = endpoint.frames_posted();

    const std::uint64_t activity = endpoint.receive_activity();
    const bool is_quiet = std::exchange(each.receive_activity, activity) == activity;
    if (is_quiet || each.quiet_heartbeats > 0) {
      each.quiet_heartbeats = is_quiet ? each.quiet_heartbeats + 1 : 0;
      send(rank_, message::PeerQuiet{endpoint.peer(), each.quiet_heartbeats});
    }
  });
}

// Ending.

void TransportActor::on(const message::ReadDiagnostics& request) const {
  Counters& counters = request.result->counters;
  counters.frames_sent += removed_traffic_.frames_sent;
  counters.bytes_sent += removed_traffic_.bytes_sent;
  counters.cuda_ipc_bytes += removed_traffic_.cuda_ipc_bytes;
  counters.frames_received += removed_traffic_.frames_received;
  counters.bytes_received += removed_traffic_.bytes_received;
  peers_.for_each([&](const Peer& each) {
    if (each.endpoint.peer() != own_peer_) {
      add_traffic(counters, each.endpoint);
    }
  });
}

void TransportActor::on(const message::Halt& /*halt*/) {
  is_halted_ = true;
  transfers_.clear();
  polled_transfers_.clear();
  peers_.for_each([](Peer& each) {
    each.send_waits.clear();
    each.endpoint.release_any_destination();
  });
  transport_->stop_accepting();
}

}  // namespace antiphon
