#pragma once

#include "transport/bootstrap/join_protocol.hpp"
#include "transport/ports.hpp"

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

namespace asio {
class io_context;  // NOLINT(readability-identifier-naming)
}

namespace antiphon {

/// The newcomer's end of join_protocol.hpp. It tries the members' addresses in turn, again and
/// again, until one admits or refuses this process.
///
/// Each attempt has its own name and ports. If a connection breaks, the job may have admitted that
/// name already. The ports then close, so the members see at once that the name has gone.
class JoinClient {
 public:
  struct Admission {
    std::shared_ptr<Ports> ports;
    std::string welcome;
  };
  /// Is called before each pass over the addresses. Their hosts may be names.
  using ListAddresses = std::function<std::vector<SocketAddress>()>;

  JoinClient(JoinConfig config, std::shared_ptr<const PortOpener> opener,
             ListAddresses list_addresses) noexcept
      : config_(std::move(config)),
        opener_(std::move(opener)),
        list_addresses_(std::move(list_addresses)) {}

  /// Blocks until this process has been admitted. Returns nothing after `stop`. Throws a refusal as
  /// an `Error`.
  [[nodiscard]] std::optional<Admission> run();
  /// For any thread. Returns what `run` was doing, as in "waiting at node1:7000 for a regroup".
  std::string stop();

 private:
  struct Tasks;

  void set_activity(std::string activity);

  const JoinConfig config_;
  const std::shared_ptr<const PortOpener> opener_;
  const ListAddresses list_addresses_;

  std::mutex mutex_;
  asio::io_context* io_ = nullptr;  ///< During `run`.
  bool is_stopped_ = false;
  std::string activity_ = "connecting to the job";
};

}  // namespace antiphon
