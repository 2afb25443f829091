#pragma once

#include "actors/epitaphs.hpp"
#include "actors/ledger.hpp"
#include "actors/routing/router.hpp"

#include <optional>
#include <vector>

namespace antiphon {

/// The groups and keys that a member has aborted.
class Revocations {
 public:
  Revocations(Router& router, Ledger& ledger) noexcept : router_(router), ledger_(ledger) {}

  /// Tells the other members of `team`, unless `context` has been aborted before.
  void announce(const Team& team, Context context, const Error& error);
  /// Returns the pending operations that must now fail.
  [[nodiscard]] std::vector<AnyOperation> add(Context context, const Error& error);

  /// Why `operation` may not start, if so.
  [[nodiscard]] std::optional<Error> forbid(const AnyOperation& operation) const {
    return revoked_.empty() ? std::nullopt : look_up(operation);
  }

 private:
  [[nodiscard]] std::optional<Error> look_up(const AnyOperation& operation) const;
  void tell(int peer, Context context, const Error& error);

  Router& router_;
  Ledger& ledger_;
  Epitaphs revoked_;
};

}  // namespace antiphon
