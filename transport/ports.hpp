#pragma once

#include "transport/contact.hpp"
#include "transport/shm/local_socket.hpp"
#include "transport/tcp/connection_manager.hpp"

#include <memory>
#include <optional>
#include <string>
#include <utility>

namespace antiphon {

/// The listening sockets on which a process accepts links from *joined peers*: the processes that
/// were not launched with it. Connections wait in the kernel until the transports take the sockets.
struct Ports {
  Contact contact;
  std::optional<LocalListener> local;
  std::optional<TcpListener> tcp;
};

/// Opens a process's ports.
class PortOpener {
 public:
  struct Config {
    bool uses_shared_memory = true;
    bool uses_tcp = true;
    std::string network_interface;
    /// Where the launched ranks of other hosts reach this rank. Empty if there are none.
    std::string launch_address;
  };

  explicit PortOpener(Config config) noexcept : config_(std::move(config)) {}
  virtual ~PortOpener() = default;

  /// The IP address for the TCP port. `suggested` is used unless it is empty, or the settings or
  /// the launch give one. Throws `Error`.
  [[nodiscard]] virtual std::string choose_address(const std::string& suggested) const;
  /// `world_rank` is as in `Contact`. Throws `Error`.
  [[nodiscard]] virtual std::shared_ptr<Ports> open(PeerName name, int world_rank,
                                                    const std::string& address) const;

 private:
  Config config_;
};

}  // namespace antiphon
