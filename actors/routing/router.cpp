#include "actors/routing/router.hpp"

#include "actors/routing/job.hpp"

#include <algorithm>
#include <utility>

namespace antiphon {

Router::Router(int rank, int size, Settings settings,
               std::span<const std::unique_ptr<Transport>> transports, Heap* heap, Mail& mail,
               Counters& counters)
    : rank_(rank),
      settings_(std::move(settings)),
      transports_(transports),
      heap_(heap),
      mail_(mail),
      counters_(counters),
      routes_(static_cast<std::size_t>(size)) {
  for (int peer = 0; peer < size; ++peer) {
    if (peer == rank || !transports_[transport_of(peer)]->connects_on_demand()) {
      open(peer);
    }
  }
}

std::size_t Router::transport_of(int peer) const noexcept {
  const auto serves = [peer](const auto& transport) { return transport->serves(peer); };
  return static_cast<std::size_t>(std::ranges::find_if(transports_, serves) - transports_.begin());
}

Router::Route& Router::open(int peer) {
  Link& link = transports_[transport_of(peer)]->link_to(peer);
  auto& route = routes_[static_cast<std::size_t>(peer)];
  route = std::make_unique<Route>(Route{Port(peer, link, /*direct=*/settings_.inline_bytes > 0,
                                             peer == rank_ ? uncounted_ : counters_)});
  route->port.set_shutdown_reason(shutdown_reason_);
  return *open_.emplace_back(route.get());
}

void Router::set_shutdown_reason(ShutdownReason reason) noexcept {
  shutdown_reason_ = shutdown_reason_ == ShutdownReason::normal ? reason : shutdown_reason_;
  for_each_open_port([reason](Port& port) { port.set_shutdown_reason(reason); });
}

bool Router::poll() {
  if (halted_) {
    return wind_down();
  }
  bool mailed = !yielded_.empty();
  for (const auto& transport : transports_) {
    transport->progress();
    while (const auto caller = transport->next_caller()) {
      mail_arrived(route(*caller));  // A rank that is closing must tell it so.
      mailed = true;
    }
  }
  for (const auto& job : yielded_) {
    job->wake();
  }
  yielded_.clear();
  if (!on_gpus_.empty()) {
    mailed =
        std::erase_if(on_gpus_, [](const auto& job) { return job->check_gpu(); }) > 0 || mailed;
  }
  for (Route* route : open_) {
    mailed = poll_outgoing(*route) || mailed;
    mailed = poll_incoming(*route) || mailed;
    if (route->port.has_due_callback()) {
      mail_arrived(*route);
      mailed = true;
    }
  }
  if (on_closed_ && std::ranges::all_of(open_, &Port::closed, &Route::port)) {
    std::exchange(on_closed_, nullptr)();
    return true;
  }
  return mailed;
}

void Router::watch_gpu_for(std::shared_ptr<Job> job) {
  on_gpus_.push_back(std::move(job));
  gpu_backoff_.restart();
}

// The process may live on, and over MPI even its end would not show. So the peers are told in
// words, and what they send until they have heard is dropped.
bool Router::wind_down() {
  bool moved = false;
  for (const auto& transport : transports_) {
    transport->progress();
    while (const auto caller = transport->next_caller()) {
      route(*caller);
    }
  }
  for_each_open_port([&moved](Port& port) {
    port.say_closing();
    port.say_goodbye();
    moved = port.can_flush() || moved;
    port.flush();
    if (port.peek() != nullptr) {
      port.pop();
      moved = true;
    }
  });
  return moved;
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
  if (frame == nullptr &&
      (port.heard_goodbye() ? !port.has_remains() : port.link().failure() == nullptr)) {
    return false;
  }
  if (Job* job = frame != nullptr ? job_for(*frame) : nullptr) {
    job->chunk_on(port);
  } else {
    mail_arrived(route);
  }
  return true;
}

void Router::mail_arrived(Route& route) {
  if (!std::exchange(route.mailed_arrived, true)) {
    mail_.arrived(route.port.peer());
  }
}

Job* Router::job_for(const Frame& frame) const {
  if (!is_chunk(frame)) {
    return nullptr;
  }
  const auto stream = streams_.find(header_of<ChunkHeader>(frame).stream_id());
  return stream != streams_.end() ? stream->second : nullptr;
}

Port& Router::answer_arrived(int peer) {
  route(peer).mailed_arrived = false;
  return port(peer);
}

void Router::answer_flush(int peer) {
  route(peer).mailed_flush = false;
  port(peer).flush();
}

void Router::halt() noexcept {
  halted_ = true;
  for (const auto& transport : transports_) {
    transport->halt();
  }
  while (!jobs_.empty()) {
    std::shared_ptr(*jobs_.begin())->abandon();
  }
  on_gpus_.clear();
  if (on_closed_) {
    std::exchange(on_closed_, nullptr)();
  }
  try {
    wind_down();                     // It may be the last chance.
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the next poll tries again
  }
}

bool Router::ended_in_order() const noexcept {
  return std::ranges::all_of(open_, [](const Route* route) {
    return route->port.heard_goodbye() && !route->port.severed();
  });
}

bool Router::has_lost_a_peer() const noexcept {
  return std::ranges::any_of(open_, [](const Route* route) {
    const auto& departure = route->port.departure();
    return departure && departure->fate != Fate::left && departure->fate != Fate::failed &&
           departure->code != ErrorCode::peer_left;
  });
}

Duration Router::prepare_to_sleep() noexcept {
  Duration nap = on_gpus_.empty() ? Duration::max() : gpu_backoff_.nap();
  if (std::ranges::any_of(open_, &Port::awaits_kernel, &Route::port)) {
    nap = std::min<Duration>(nap, std::chrono::milliseconds(1));
  }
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
