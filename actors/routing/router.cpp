#include "actors/routing/router.hpp"

#include "actors/routing/job.hpp"

#include <algorithm>
#include <cassert>
#include <utility>

namespace antiphon {

Router::Router(int rank, int size, const Settings& settings,
               std::span<const std::unique_ptr<Transport>> transports, Heap& heap, Mail& mail)
    : rank_(rank), settings_(settings), transports_(transports), heap_(heap), mail_(mail) {
  routes_.reserve(static_cast<std::size_t>(size));
  for (int peer = 0; peer < size; ++peer) {
    const auto serving = std::ranges::find_if(
        transports, [peer](const auto& transport) { return transport->link_to(peer) != nullptr; });
    assert(serving != transports.end());
    Link& link = *(*serving)->link_to(peer);
    routes_.push_back({Port(peer, link, /*direct=*/settings.inline_bytes > 0),
                       static_cast<std::size_t>(serving - transports.begin())});
    all_share_memory_ = all_share_memory_ && (peer == rank || link.peer_heap() != nullptr);
  }
}

bool Router::poll() {
  if (halted_) {
    return false;
  }
  for (const auto& transport : transports_) {
    transport->progress();
  }
  bool mailed = !yielded_.empty();
  for (const auto& job : yielded_) {
    job->wake();
  }
  yielded_.clear();
  for (Route& route : routes_) {
    mailed = poll_outgoing(route) || mailed;
    mailed = poll_incoming(route) || mailed;
  }
  if (on_closed_ && std::ranges::all_of(routes_, &Port::closed, &Route::port)) {
    std::exchange(on_closed_, nullptr)();
    return true;
  }
  return mailed;
}

bool Router::poll_outgoing(Route& route) {
  if (route.port.can_flush()) {
    if (!std::exchange(route.mailed_flush, true)) {
      mail_.flush(route.port.peer());
    }
    return true;
  }
  auto& waiting = route.wanting_room;
  if (waiting.empty() || !route.port.has_room_for_chunk(waiting.front().body_bytes)) {
    return false;
  }
  waiting.front().job->room_on(route.port.peer());
  waiting.pop_front();
  return true;
}

bool Router::poll_incoming(Route& route) {
  Port& port = route.port;
  const Frame* frame = port.peek();
  if (frame == nullptr && (port.heard_goodbye() || port.link().failure() == nullptr)) {
    return false;
  }
  if (frame != nullptr && is_chunk(*frame)) {
    if (const auto stream = streams_.find(head_of<ChunkHead>(*frame).stream_id());
        stream != streams_.end()) {
      stream->second->chunk_on(port);
      return true;
    }
  }
  if (!std::exchange(route.mailed_arrived, true)) {
    mail_.arrived(port.peer());
  }
  return true;
}

bool Router::is_for_a_job(const Frame& frame) const {
  return is_chunk(frame) && streams_.contains(head_of<ChunkHead>(frame).stream_id());
}

Port& Router::answer_arrived(int peer) noexcept {
  route(peer).mailed_arrived = false;
  return port(peer);
}

void Router::answer_flush(int peer) {
  route(peer).mailed_flush = false;
  port(peer).flush();
}

void Router::halt() noexcept {
  halted_ = true;
  while (!jobs_.empty()) {
    std::shared_ptr(*jobs_.begin())->abandon();
  }
  if (on_closed_) {
    std::exchange(on_closed_, nullptr)();
  }
}

bool Router::ended_in_order() const noexcept {
  return std::ranges::all_of(routes_, [](const Route& route) {
    return route.port.heard_goodbye() && !route.port.severed();
  });
}

Duration Router::prepare_to_sleep() noexcept {
  Duration nap = Duration::max();
  for (const auto& transport : transports_) {
    nap = std::min(nap, transport->prepare_to_sleep());
  }
  return nap;
}

void Router::wake_up() noexcept {
  for (const auto& transport : transports_) {
    transport->wake_up();
  }
}

}  // namespace antiphon
