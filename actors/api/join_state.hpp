#pragma once

#include <antiphon/listener.hpp>

#include "actors/messages.hpp"
#include "runtime/system/log.hpp"
#include "transport/bootstrap/join_client.hpp"

#include <atomic>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

namespace antiphon {

/// What a runtime needs, off the loop, to admit newcomers or to be one: its ports for joined peers,
/// its listeners, and the threads of `join_job`. Thread-safe.
class JoinState {
 public:
  struct Config {
    JoinConfig join;
    std::shared_ptr<const PortOpener> opener;  ///< Null if the user has set no secret.
    BootstrapSettings bootstrap{};             // NOLINT(readability-redundant-member-init)
  };

  JoinState(Config config, PeerName own_name, int world_rank, Log log) noexcept
      : config_(std::move(config)),
        own_name_(own_name),
        world_rank_(world_rank),
        log_(std::move(log)) {}

  [[nodiscard]] const BootstrapSettings& bootstrap() const noexcept { return config_.bootstrap; }
  /// Throws `Error` if the user has set no secret.
  void require_secret() const;
  [[nodiscard]] const std::string& job_name() const noexcept { return config_.join.terms.job_name; }

  /// Opens the ports at the first call. Nothing if the user has set no secret. Throws `Error`.
  [[nodiscard]] std::optional<OwnPorts> own_ports();
  /// For a newcomer that has been admitted with these ports.
  void set_own_ports(const OwnPorts& ports);
  [[nodiscard]] bool was_admitted() const noexcept { return was_admitted_.load(); }
  /// Whether this process has been admitted, but has not been given the job's training state yet.
  [[nodiscard]] bool awaits_state() const noexcept { return awaits_state_.load(); }
  void note_state_received() noexcept { awaits_state_.store(false); }

  /// Returns the listener's server, and the address at which others reach it. `poller` is that of
  /// the loop of `rank`. Throws `Error`.
  [[nodiscard]] std::pair<std::shared_ptr<JoinServer>, std::string> listen(
      const SocketAddress& address, const RankAddress& rank, std::weak_ptr<Poller> poller);

  /// Whether an open listener of this runtime has `address`.
  [[nodiscard]] bool listens_at(const SocketAddress& address);

  [[nodiscard]] std::shared_ptr<JoinClient> make_client(JoinClient::ListAddresses addresses) const;
  /// Runs `client` on a new thread, which sends `JoinAnswered` with `serial` to `rank`.
  void start_joining(const std::shared_ptr<JoinClient>& client, std::uint64_t serial,
                     const RankAddress& rank);

  /// Closes the listeners' ports and joins the threads, once the loop has stopped.
  void stop() noexcept;

 private:
  struct JoinThread {
    std::thread thread;
    std::atomic<bool> has_ended = false;
  };

  const Config config_;
  const PeerName own_name_;
  const int world_rank_;
  const Log log_;
  /// From a `join_job` until this process is admitted, or founds a job itself.
  std::atomic<bool> is_outsider_ = false;
  std::atomic<bool> was_admitted_ = false;
  std::atomic<bool> awaits_state_ = false;

  std::mutex mutex_;
  bool is_stopped_ = false;
  std::optional<OwnPorts> own_ports_;
  /// The IP address of the first listener, unless that is a wildcard.
  std::string listen_address_;
  std::map<std::string, std::weak_ptr<JoinServer>> servers_;  ///< By `Listener::address`.
  std::list<JoinThread> threads_;
};

}  // namespace antiphon
