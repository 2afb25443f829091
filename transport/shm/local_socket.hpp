#pragma once

#include "runtime/system/posix.hpp"
#include "transport/secret.hpp"

#include <cstdint>
#include <optional>
#include <string>

namespace antiphon {

/// What one rank hands another, in the one message that opens a connection.
struct Introduction {
  Descriptor socket;
  int rank = 0;
  Descriptor inbox;
  Descriptor heap;
};

/// A Unix socket in the abstract namespace, which leaves no file. It carries descriptors between
/// processes of one user, who must prove the job's secret. Its random name is the challenge.
/// Nothing here blocks.
class LocalListener {
 public:
  LocalListener();

  [[nodiscard]] const std::string& address() const noexcept { return address_; }

  /// The next introduction that is waiting. Connections from strangers are dropped.
  [[nodiscard]] std::optional<Introduction> accept(const Secret& secret) const;

 private:
  std::string address_;
  Descriptor socket_;
};

/// Connects to a `LocalListener`, and leaves an introduction for it. Returns the connection.
Descriptor introduce(const std::string& address, const Secret& secret, int rank,
                     const Descriptor& inbox, const Descriptor& heap);

}  // namespace antiphon
