#pragma once

#include "runtime/system/posix.hpp"
#include "transport/secret.hpp"

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace antiphon {

/// The descriptors that a peer has passed to this rank, and the connection that carried them.
struct PeerMemory {
  Descriptor socket;
  std::int32_t sender = 0;  ///< Its world rank during a launch, and otherwise its `PeerName`.
  Descriptor inbox;
  Descriptor heap;
};

/// Receives descriptors from processes of the same user that prove the job's secret. It listens on
/// a Unix socket in the abstract namespace, which leaves no file. The socket's random name serves
/// as the challenge. No method blocks.
class LocalListener {
 public:
  /// `number` is random. Throws `Error`.
  explicit LocalListener(std::uint64_t number = random_number());

  /// The address of the listener that was made with `number`.
  [[nodiscard]] static std::string address_for(std::uint64_t number);
  [[nodiscard]] const std::string& address() const noexcept { return address_; }
  [[nodiscard]] const Descriptor& socket() const noexcept { return socket_; }

  /// The next message that has arrived, if any. Connections that fail the checks are dropped.
  [[nodiscard]] std::optional<PeerMemory> accept(const Secret& secret);
  /// Whether the last `accept` found a connection whose message had not arrived yet.
  [[nodiscard]] bool awaits_message() const noexcept { return !connections_.empty(); }

 private:
  std::string address_;
  Descriptor socket_;
  std::vector<Descriptor> connections_;  ///< Accepted, but not read.
};

/// Connects to a `LocalListener`, and passes it this rank's inbox and heap. Returns 0 and sets
/// `connection`, or else returns an `errno` value.
[[nodiscard]] int try_send_memory(const std::string& address, const Secret& secret,
                                  std::int32_t sender, const Descriptor& inbox,
                                  const Descriptor& heap, Descriptor& connection);
/// The same, but it returns the connection, or throws `Error`.
Descriptor send_memory(const std::string& address, const Secret& secret, std::int32_t sender,
                       const Descriptor& inbox, const Descriptor& heap);

}  // namespace antiphon
