#include "transport/ports.hpp"

#include "transport/bootstrap/host_id.hpp"

#include <unistd.h>

namespace antiphon {

std::string PortOpener::choose_address(const std::string& suggested) const {
  if (!config_.network_interface.empty()) {
    return address_of_interface(config_.network_interface);
  }
  if (!config_.launch_address.empty() || !suggested.empty()) {
    return config_.launch_address.empty() ? suggested : config_.launch_address;
  }
  try {
    return default_address();
  } catch (const Error&) {
    return "127.0.0.1";  // This host has no network.
  }
}

std::shared_ptr<Ports> PortOpener::open(PeerName name, int world_rank,
                                        const std::string& address) const {
  const HostId id = HostId::of_this_process();
  auto ports = std::make_shared<Ports>();
  Contact& contact = ports->contact;
  contact.name = name;
  contact.world_rank = world_rank;
  contact.process_id = getpid();
  contact.network = id.network_number();
  contact.host = id.host_number();
  contact.set_address(address);
  contact.is_loopback = is_loopback(address) ? 1 : 0;
  if (config_.uses_shared_memory) {
    contact.local_socket = random_number() | 1U;
    ports->local.emplace(contact.local_socket);
  }
  if (config_.uses_tcp) {
    contact.port =
        static_cast<std::uint16_t>(ports->tcp.emplace(SocketAddress{address}).endpoint.port);
  }
  return ports;
}

}  // namespace antiphon
