#pragma once

#include "runtime/system/settings.hpp"
#include "transport/bootstrap/applicant.hpp"
#include "transport/bootstrap/rendezvous.hpp"
#include "transport/tcp/address.hpp"

#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace antiphon {

/// A meeting of ranks at rank 0, which listens until all have come.
struct Meeting {
  Applicant self;
  SocketAddress master;  ///< Its address may be a name.
  std::optional<bool> one_host;
  Admission admission;
  /// Further hosts on which rank 0 may be, if the launcher does not say which one it is on.
  std::vector<std::string> other_hosts{};  // NOLINT(readability-redundant-member-init)
};

/// Blocks until all ranks have come, in any order. Throws `Error`.
std::unique_ptr<Rendezvous> meet_over_tcp(const Meeting& meeting);

}  // namespace antiphon
