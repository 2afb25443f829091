#include "actors/rank/rpc/servers.hpp"

#include "actors/protocol/rpc.hpp"

#include <fmt/format.h>

#include <ranges>

namespace antiphon {

// Starting and ending.

void Servers::start(ServeOperation& serve) {
  const bool is_on_group = serve.context != service_context;
  const auto competes = [&](const Server& other) {
    return other.serve->context == serve.context && other.serve->takes_requests.load();
  };
  if (is_on_group && std::ranges::any_of(servers_ | std::views::values, competes)) {
    state_.requests.fail(serve, failure(ErrorCode::invalid_argument,
                                        "this rank has a server on this group already; add "
                                        "methods to that server, or serve on a key"));
    return;
  }
  Server& server =
      servers_.try_emplace(serve.serial, Server{share(serve), {}, 0, {}}).first->second;
  for (int rank = 0; is_on_group && rank < serve.members->size(); ++rank) {
    const PeerId id = serve.members->peer(rank);
    if (state_.peers.connect(id).has_stopped_sending()) {
      messaging_.receiver().drop_unexpected(request_context(serve.context), id, any_tag);
    } else {
      const bool shares_clock = state_.directory.shares_host_with(id);
      add_session(server, {id,
                           {++sessions_started_, fmt::format("rank {}", rank), rank},
                           shares_clock ? std::optional(Duration()) : std::nullopt});
    }
  }
}

void Servers::drain(DrainOperation& drain) {
  const ServeOperation& serve = *drain.server;
  if (serve.is_finished) {
    state_.requests.succeed(drain);
    return;
  }
  Server& server = servers_.at(serve.serial);
  server.drains.push_back(share(drain));
  visit_sessions(server, &Session::stop_receiving);
}

void Servers::stop(ServeOperation& serve, const Error& cause) {
  const Server& server = servers_.at(serve.serial);
  serve.takes_requests.store(false);
  cause.code() == ErrorCode::cancelled ? state_.requests.succeed(serve)
                                       : state_.requests.fail(serve, cause);
  for (const auto& drain : server.drains) {
    state_.requests.fail(*drain, cause);
  }
  for (const auto& session : server.sessions | std::views::values) {
    session->stop_handlers();
  }
  visit_sessions(server, &Session::stop_receiving);
}

void Servers::interrupt(DrainOperation& drain, const Interruption& why) {
  ServeOperation& serve = *drain.server;
  std::string reason = why.what_happened;
  if (why.code == ErrorCode::timeout) {
    reason += fmt::format(", and has cancelled the calls that were still in flight: {}",
                          serve.counters.read().total.pending);
  }
  state_.requests.fail(drain, why.fixed_error.value_or(failure(why.code, std::move(reason))));
  if (why.code == ErrorCode::timeout) {
    stop(serve, failure(ErrorCode::cancelled, "the timeout of another `drain` stopped the server"));
  }
}

void Servers::remove_server_if_ended(const ServeOperation& serve) {
  const auto found = servers_.find(serve.serial);
  if (found == servers_.end() || found->second.session_count > 0 ||
      (found->second.drains.empty() && !serve.is_finished)) {
    return;
  }
  state_.requests.succeed(*found->second.serve);
  for (const auto& drain : found->second.drains) {
    state_.requests.succeed(*drain);
  }
  servers_.erase(found);
}

// Sessions.

void Servers::on_client_connected(ServeOperation& serve, PeerId client,
                                  const ServiceConnection& connection) {
  add_session(servers_.at(serve.serial),
              {client,
               {++sessions_started_, connection.client_name, std::nullopt},
               connection.clock_offset});
}

void Servers::add_session(Server& server, Session::Client client) {
  const auto session =
      std::make_shared<Session>(state_, messaging_, server.serve, std::move(client));
  server.sessions.try_emplace(session->client(), session);
  ++server.session_count;
  session->receive_next();
}

void Servers::visit_sessions(const Server& server, void (Session::*visit)()) {
  const auto serve = server.serve;
  // A copy, since the loop removes sessions, and may remove the server.
  const auto sessions = server.sessions;
  for (const auto& session : sessions | std::views::values) {
    std::invoke(visit, *session);
    update_session(*session);
  }
  remove_server_if_ended(*serve);
}

std::vector<std::shared_ptr<Session>> Servers::sessions_of(PeerId client) const {
  std::vector<std::shared_ptr<Session>> sessions;
  for (const Server& server : servers_ | std::views::values) {
    if (const auto found = server.sessions.find(client); found != server.sessions.end()) {
      sessions.push_back(found->second);
    }
  }
  return sessions;
}

void Servers::update_session(const Session& session) {
  if (session.needs_client()) {
    return;
  }
  ServeOperation& serve = session.server();
  Server& server = servers_.at(serve.serial);
  if (const auto entry = server.sessions.find(session.client());
      entry != server.sessions.end() && entry->second.get() == &session) {
    if (serve.context == service_context && !session.is_client_gone()) {
      service_peers_.say_goodbye(state_.peers.connect(session.client()));
    }
    server.sessions.erase(entry);
  }
  if (session.is_over()) {
    serve.counters.remove_peer(session.counters());
    --server.session_count;
    remove_server_if_ended(serve);
  }
}

void Servers::on_peer_gone(PeerId client) {
  for (const auto& session : sessions_of(client)) {
    session->on_client_gone();
    update_session(*session);
  }
}

// Calls.

void Servers::on_call_cancelled(PeerId client, const ControlHeader& header) {
  const Tag id{header.value};
  for (const auto& session : sessions_of(client)) {
    if (session->server().context == header.subject && session->cancel(id)) {
      return;
    }
  }
  messaging_.receiver().drop_unexpected(request_context(header.subject), client, id);
}

void Servers::interrupt(ServedCall& call, const Interruption& why) {
  call.session->interrupt(
      call, why.code,
      why.fixed_error ? why.fixed_error->reason() : "its deadline passed at the server");
}

void Servers::on_handler_done(ServedCall& call) {
  call.session->on_handler_done(call);
  update_session(*call.session);
}

void Servers::on_child_ended(Operation& child) {
  auto* const call = as<ServedCall>(*child.parent);
  Session& session = call != nullptr ? *call->session : Session::of(child);
  call != nullptr ? session.on_answer_ended(*call) : session.on_receive_ended();
  update_session(session);
}

// A client must not take this rank's goodbye for proof that its calls were not executed.
void Servers::halt() noexcept {
  state_.requests.for_each_pending([this](Operation& operation) {
    if (auto* const serve = as<ServeOperation>(operation)) {
      serve->takes_requests.store(false);
    }
    auto* const call = as<ServedCall>(operation);
    if (call == nullptr) {
      return;
    }
    call->in_session.unlink();
    const bool is_unanswered = !call->error && !call->claim();
    const CallOutcome outcome = is_unanswered ? CallOutcome::unknown : CallOutcome::not_executed;
    // A session refers to its server's queue, which may still hold this call.
    const auto session = std::exchange(call->session, nullptr);
    session->server().counters.end(call->counted, call->error ? call->error->outcome() : outcome, 0,
                                   state_.now());
    if (!is_unanswered) {
      return;
    }
    if (Peer* const client = state_.peers.find(call->answer.to)) {
      client->shutdown_reason = ShutdownReason::undelivered;
    }
    try {
      Session::request_stop(state_, *call);
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the handler runs to its end
    }
  });
}

}  // namespace antiphon
