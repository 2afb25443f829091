#include "actors/routing/job.hpp"

#include <algorithm>
#include <utility>

namespace antiphon {

std::size_t one_way_chunk_bytes(std::size_t total_bytes, std::size_t most) noexcept {
  // A few chunks even for a medium size, so that the two ends work at the same time.
  return std::min(std::max(round_up(total_bytes / 4, 4 * kibibyte), most / 4), most);
}

void Job::open(bool receives, OnFinished on_finished) {
  on_finished_ = std::move(on_finished);
  router_.jobs_.insert(shared_from_this());
  open_ = true;
  receives_ = receives;
  if (receives) {
    router_.streams_[stream_] = this;
  }
}

void Job::close() noexcept {
  end_loans();
  for (Port* port : std::exchange(landing_ports_, {})) {
    port->forget_place(this);
  }
  for (const Departing& chunk : std::exchange(departing_, {})) {
    if (chunk.port->is_being_sent(chunk.ticket)) {
      chunk.port->link().copy_unsent();
    }
  }
  if (staging_) {
    staging_->let_go();
  }
  if (std::exchange(open_, false)) {
    on_close();
    if (receives_) {
      router_.streams_.erase(stream_);
    }
    router_.jobs_.erase(shared_from_this());
  }
}

void Job::abandon() noexcept {
  on_finished_ = nullptr;
  close();
}

void Job::report() {
  if (const auto on_finished = std::exchange(on_finished_, nullptr)) {
    on_finished(failure_);
  }
}

void Job::wake() {
  if (open_ && !std::exchange(mailed_, true)) {
    router_.mail_.advance(shared_from_this());
  }
}

void Job::run() {
  mailed_ = false;
  if (!open_) {
    return;
  }
  Progress progress = Progress::done;
  try {
    progress = advance();
  } catch (const ProtocolViolation& violation) {
    failure_ = Error(ErrorCode::system, "", violation.what());
  } catch (...) {
    failure_ = Error::from(std::current_exception());
  }
  if (progress == Progress::yielded) {
    router_.yielded_.push_back(shared_from_this());
  } else if (progress == Progress::done) {
    router_.mail_.finished(shared_from_this());
    close();
  } else if (staging_ && staging_->is_waiting() && !is_watched_) {
    router_.watch_gpu_for(shared_from_this());
    is_watched_ = true;
  }
}

void Job::chunk_on(Port& port) {
  note_chunk(port);
  wake();
}

void Job::room_on(int peer) {
  std::erase(wants_room_on_, peer);
  wake();
}

bool Job::check_gpu() {
  is_watched_ = open_ && !staging_->has_news();
  if (!is_watched_) {
    wake();
  }
  return !is_watched_;
}

Staging& Job::stage(std::shared_ptr<Operation> operation) {
  staging_ = std::make_unique<Staging>(std::move(operation));
  return *staging_;
}

bool Job::lend(Bytes bytes) {
  auto lease = router_.heap() != nullptr ? router_.heap()->lease(bytes) : std::nullopt;
  if (lease) {
    leases_.push_back(std::move(*lease));
  }
  return lease.has_value();
}

bool Job::send_chunk(int peer, std::uint64_t segment, Bytes bytes, bool stay) {
  Port& port = router_.port(peer);
  const auto begun = std::ranges::find_if(departing_, [&](const Departing& chunk) {
    return chunk.port == &port && chunk.segment == segment;
  });
  if (begun != departing_.end()) {
    if (port.severed() && port.is_being_sent(begun->ticket)) {
      port.link().copy_unsent();  // The peer may never take it.
    }
    const bool over = port.severed() || !port.is_being_sent(begun->ticket);
    over ? static_cast<void>(departing_.erase(begun)) : wait_for_room(peer, 0);
    return over;
  }

  ChunkHeader header{.collective = static_cast<std::uint8_t>(stream_.collective),
                     .stream = stream_.number,
                     .segment = segment,
                     .loan = {}};
  for (const Lease& lease : leases_) {
    if (const auto loan = lease.lend(bytes)) {
      header.loan = *loan;
      bytes = {};
      break;
    }
  }
  if (!has_room_on(peer, bytes.size())) {
    return false;
  }
  const auto ticket = port.send_chunk(header, bytes, stay);
  if (ticket) {
    departing_.push_back({&port, segment, *ticket});
    wait_for_room(peer, 0);
  }
  return !ticket;
}

bool Job::has_room_on(int peer, std::size_t body_bytes) {
  const bool has_room = router_.port(peer).has_room_for_chunk(body_bytes);
  if (!has_room) {
    wait_for_room(peer, body_bytes);
  }
  return has_room;
}

void Job::wait_for_room(int peer, std::size_t body_bytes) {
  if (std::ranges::find(wants_room_on_, peer) == wants_room_on_.end()) {
    wants_room_on_.push_back(peer);
    router_.route(peer).wanting_room.push_back({shared_from_this(), body_bytes});
  }
}

const Frame* Job::own_chunk(int peer) {
  const Frame* frame = router_.port(peer).peek();
  const bool own =
      frame != nullptr && is_chunk(*frame) && header_of<ChunkHeader>(*frame).stream_id() == stream_;
  return own ? frame : nullptr;
}

const Frame* Job::whole_chunk(int peer, MutableBytes place) {
  Port& port = router_.port(peer);
  const Frame* chunk = port.read_body(this, place);
  if (port.is_landing_for(this) &&
      std::ranges::find(landing_ports_, &port) == landing_ports_.end()) {
    landing_ports_.push_back(&port);
  }
  return chunk;
}

Bytes Job::data_of(int peer, const Frame& chunk) {
  const Loan loan = header_of<ChunkHeader>(chunk).loan;
  if (loan.bytes == 0) {
    return chunk.body;
  }
  PeerHeap* heap = router_.port(peer).link().peer_heap();
  if (heap == nullptr) {
    throw ProtocolViolation("a peer lent memory that this rank cannot reach");
  }
  return heap->borrow(loan);
}

bool Job::read_was_valid(int peer, const Frame& chunk) {
  const Loan loan = header_of<ChunkHeader>(chunk).loan;
  if (loan.bytes == 0) {
    return true;
  }
  const PeerHeap* heap = router_.port(peer).link().peer_heap();
  return heap != nullptr && heap->still_valid(loan);
}

}  // namespace antiphon
