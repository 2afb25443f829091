#include "actors/api/join_state.hpp"

#include "actors/rank/membership/departure.hpp"
#include "runtime/system/thread.hpp"
#include "transport/bootstrap/join_server.hpp"

#include <utility>

namespace antiphon {

void JoinState::require_secret() const {
  if (!config_.opener) {
    throw failure(ErrorCode::invalid_argument,
                  "joining a running job needs a secret, and none is set: give every member and "
                  "newcomer the same ANTIPHON_SECRET or `secret`");
  }
}

std::optional<OwnPorts> JoinState::own_ports() {
  const std::scoped_lock lock(mutex_);
  if (!own_ports_ && config_.opener && !is_stopped_) {
    auto ports = config_.opener->open(own_name_, world_rank_,
                                      config_.opener->choose_address(listen_address_));
    own_ports_ = {ports->contact, ports};
    is_outsider_.store(false);
  }
  return own_ports_;
}

void JoinState::set_own_ports(const OwnPorts& ports) {
  const std::scoped_lock lock(mutex_);
  own_ports_ = ports;
  is_outsider_.store(false);
  was_admitted_.store(true);
  awaits_state_.store(true);
}

std::pair<std::shared_ptr<JoinServer>, std::string> JoinState::listen(
    const SocketAddress& address, const RankAddress& rank, std::weak_ptr<Poller> poller) {
  const std::scoped_lock lock(mutex_);
  if (is_stopped_) {
    throw shutdown_error();
  }
  TcpListener socket(address);
  const SocketAddress bound = socket.endpoint;
  const bool is_wildcard = bound.address == "0.0.0.0" || bound.address == "::";
  if (listen_address_.empty() && !is_wildcard) {
    listen_address_ = bound.address;
  }
  const PortOpener without_secret(
      {.network_interface = config_.bootstrap.network_interface, .launch_address = ""});
  const std::string own_address =
      own_ports_
          ? own_ports_->contact.address()
          : (config_.opener ? *config_.opener : without_secret).choose_address(listen_address_);

  JoinServer::Config config{config_.join,
                            own_address,
                            log_,
                            config_.opener != nullptr,
                            [this] { return !is_outsider_.load(); },
                            [rank](std::shared_ptr<Newcomer> newcomer) {
                              post(rank, message::NewcomerArrived{std::move(newcomer)});
                            },
                            [rank](PeerName name) { post(rank, message::NewcomerLeft{name}); }};
  if (!config.has_secret) {
    config.secret = Secret(random_token());
  }
  auto server =
      std::make_shared<JoinServer>(std::move(socket), std::move(config), std::move(poller));
  std::string reachable =
      to_string(SocketAddress{is_wildcard ? own_address : bound.address, bound.port});
  std::erase_if(servers_, [](const auto& each) { return each.second.expired(); });
  servers_[reachable] = server;
  server->start();
  return {std::move(server), std::move(reachable)};
}

bool JoinState::listens_at(const SocketAddress& address) {
  const std::scoped_lock lock(mutex_);
  const auto found = servers_.find(to_string(address));
  return found != servers_.end() && !found->second.expired();
}

std::shared_ptr<JoinClient> JoinState::make_client(JoinClient::ListAddresses addresses) const {
  return std::make_shared<JoinClient>(config_.join, config_.opener, std::move(addresses));
}

void JoinState::start_joining(const std::shared_ptr<JoinClient>& client, std::uint64_t serial,
                              const RankAddress& rank) {
  const std::scoped_lock lock(mutex_);
  threads_.remove_if([](JoinThread& each) {
    if (each.has_ended.load() && each.thread.joinable()) {
      each.thread.join();
    }
    return !each.thread.joinable();
  });
  is_outsider_.store(true);
  JoinThread& added = threads_.emplace_back();
  added.thread = start_thread("antiphon-join", [=, &added] {
    message::JoinAnswered answer{.serial = serial, .error = {}, .ports = {}, .welcome = {}};
    try {
      if (const auto admission = client->run()) {
        answer.ports =
            std::make_shared<OwnPorts>(OwnPorts{admission->ports->contact, admission->ports});
        append(answer.welcome, std::as_bytes(std::span(admission->welcome)));
      }
    } catch (...) {
      answer.error = Error::from(std::current_exception());
    }
    post(rank, std::move(answer));
    added.has_ended.store(true);
  });
}

// The rank actor has stopped the clients.
void JoinState::stop() noexcept {
  std::unique_lock lock(mutex_);
  is_stopped_ = true;
  own_ports_.reset();
  for (const auto& [address, each] : servers_) {
    if (const auto server = each.lock()) {
      server->close_port();
    }
  }
  std::list<JoinThread> threads = std::move(threads_);
  lock.unlock();
  for (JoinThread& each : threads) {
    if (each.thread.joinable()) {
      each.thread.join();
    }
  }
}

}  // namespace antiphon
