#pragma once

#include "runtime/loop/clock.hpp"
#include "transport/link.hpp"

#include <optional>
#include <string_view>

namespace antiphon {

class Poller;

/// One means of moving bytes, and its links to the peers that it was chosen for.
class Transport {
 public:
  virtual ~Transport() = default;

  /// A string literal.
  [[nodiscard]] virtual std::string_view name() const noexcept = 0;
  [[nodiscard]] virtual bool serves(int rank) const noexcept = 0;
  /// Whether its links have a `peer_heap`.
  [[nodiscard]] virtual bool shares_memory() const noexcept { return false; }

  /// Whether a link comes about only when one of its ends asks for it. If not, all are there.
  [[nodiscard]] virtual bool connects_on_demand() const noexcept { return false; }
  /// The link to a rank that it serves. It can be used at once, though it may not have room yet.
  [[nodiscard]] virtual Link& link_to(int rank) = 0;
  /// A rank that has asked for a link to this one, and that no earlier call has named.
  [[nodiscard]] virtual std::optional<int> next_caller() { return std::nullopt; }

  /// Registers the descriptors by which peers wake this rank.
  virtual void watch(Poller& /*poller*/) {}
  /// Moves bytes, for a transport that only does so when asked.
  virtual void progress() {}
  /// Asks peers to wake this rank when they have something for it. Returns how long it may sleep
  /// even so.
  virtual Duration prepare_to_sleep() noexcept { return Duration::max(); }
  /// Takes that request back. Called without the loop.
  virtual void wake_up() noexcept {}

  /// The rank will read no more. Those who call it from now on must not be left waiting.
  virtual void halt() noexcept {}
  /// The last call. `orderly` says that every peer has promised to send no more.
  virtual void close(bool /*orderly*/) noexcept {}
};

}  // namespace antiphon
