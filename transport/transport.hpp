#pragma once

#include "runtime/clock.hpp"
#include "transport/link.hpp"

#include <string_view>

namespace antiphon {

class Poller;

/// One means of moving bytes, and its links to the peers that it was chosen for.
class Transport {
 public:
  virtual ~Transport() = default;

  /// A string literal.
  [[nodiscard]] virtual std::string_view name() const noexcept = 0;
  /// Null unless this transport serves `rank`.
  [[nodiscard]] virtual Link* link_to(int rank) noexcept = 0;

  /// Registers the descriptors by which peers wake this rank.
  virtual void watch(Poller& /*poller*/) {}
  /// Moves bytes, for a transport that only does so when asked.
  virtual void progress() {}
  /// Asks peers to wake this rank when they have something for it. Returns how long it may sleep
  /// even so.
  virtual Duration prepare_to_sleep() noexcept { return Duration::max(); }
  /// Takes that request back. Called without the loop.
  virtual void wake_up() noexcept {}

  /// The last call. `orderly` says that every peer has promised to send no more.
  virtual void close(bool /*orderly*/) noexcept {}
};

}  // namespace antiphon
