#include <antiphon/listener.hpp>
#include <antiphon/runtime.hpp>

#include "actors/api/addresses.hpp"
#include "actors/api/membership_calls.hpp"
#include "transport/bootstrap/join_server.hpp"
#include "transport/bootstrap/listener_list.hpp"

#include <utility>

// The calls with which a newcomer finds a running job.

namespace antiphon {
namespace {

/// `make_list(joins)` checks the arguments, and returns a `JoinClient::ListAddresses`.
template <class MakeList>
Future<Group> join_through(const Group& world, const CallOptions& options, MakeList make_list) {
  return start_join(world, options, [&](JoinOperation& call) {
    detail::RuntimeState& runtime = detail::runtime_of(call);
    runtime.joins().require_secret();
    const auto client = runtime.joins().make_client(make_list(runtime.joins()));
    call.start = [client, &call, &runtime] {
      runtime.joins().start_joining(client, call.serial, runtime.rank_actor());
    };
    call.stop = [client] { return client->stop(); };
  });
}

}  // namespace

Future<Group> start_join(const Group& world, const CallOptions& options,
                         const std::function<void(JoinOperation&)>& fill) {
  return detail::Call::start<JoinOperation, Group>(
      world, "join_job", options, [&](JoinOperation& call) {
        fill(call);
        call.store_group = [&call, world](std::shared_ptr<const Members> members, Context context,
                                          const OwnPorts& ports) {
          detail::runtime_of(call).joins().set_own_ports(ports);
          store_value(call, detail::Call::child(world, std::move(members), context));
        };
      });
}

Future<Group> Runtime::join_job(const std::vector<std::string>& addresses,
                                const CallOptions& options) const {
  return join_through(world(), options, [&](JoinState& /*joins*/) {
    if (addresses.empty()) {
      refuse_argument("`addresses` is empty");
    }
    std::vector<SocketAddress> members;
    members.reserve(addresses.size());
    for (const std::string& text : addresses) {
      members.push_back(checked_remote_address("the address", text));
    }
    return [members] { return members; };
  });
}

Future<Group> Runtime::join_job(const std::shared_ptr<Store>& store,
                                const CallOptions& options) const {
  return join_through(world(), options, [&](JoinState& joins) {
    if (!store) {
      refuse_argument("`store` is null");
    }
    return [store, &joins] {
      std::vector<SocketAddress> members = read_listeners(*store, joins.job_name());
      std::erase_if(members, [&](const SocketAddress& each) { return joins.listens_at(each); });
      return members;
    };
  });
}

Listener Runtime::listen(std::string_view address) const {
  return named("listen", [&] {
    const auto& runtime = runtime_state();
    runtime->check_process();
    SocketAddress own = checked_address("`address`", address);
    if (!own.address.empty()) {
      const std::vector<std::string> found = resolve_name(own.address);
      if (found.empty()) {
        refuse_argument("the host name {} does not resolve", own.address);
      }
      own.address = found.front();
    }
    auto [server, reachable] = runtime->joins().listen(
        own, runtime->rank_actor(), std::shared_ptr<Poller>(runtime, &runtime->loop().poller()));
    return Listener(runtime, std::move(server), std::move(reachable));
  });
}

Listener::Listener(std::shared_ptr<detail::RuntimeState> runtime_state,
                   std::shared_ptr<JoinServer> server, std::string address) noexcept
    : runtime_(std::move(runtime_state)),
      server_(std::move(server)),
      address_(std::move(address)) {}
Listener::Listener(Listener&&) noexcept = default;
Listener::~Listener() { close(); }

Listener& Listener::operator=(Listener&& other) noexcept {
  Listener taken = std::move(other);
  std::swap(runtime_, taken.runtime_);
  std::swap(server_, taken.server_);
  std::swap(address_, taken.address_);
  return *this;
}

void Listener::publish(Store& store) const {
  if (!server_) {
    detail::throw_misuse("Listener::publish", "the listener is closed");
  }
  named("Listener::publish", [&] { runtime_->joins().require_secret(); });
  publish_listener(store, server_->job_name(), address_);
}

void Listener::close() noexcept {
  if (const auto server = std::exchange(server_, nullptr)) {
    server->close();
  }
}

}  // namespace antiphon
