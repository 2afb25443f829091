#pragma once

#include "actors/epitaphs.hpp"
#include "actors/ledger.hpp"
#include "actors/routing/router.hpp"

#include <optional>
#include <vector>

namespace antiphon {

/// The groups and keys that a member has aborted. That member tells all others, and in case it dies
/// meanwhile, each of them tells its neighbours.
class Revocations {
 public:
  enum class Origin : bool { here, elsewhere };

  Revocations(Router& router, Ledger& ledger) noexcept : router_(router), ledger_(ledger) {}

  [[nodiscard]] const Epitaphs& revoked() const noexcept { return revoked_; }

  /// For a context that is not yet among them. Returns the pending operations that must now fail.
  [[nodiscard]] std::vector<AnyOperation> add(const Members& team, Context context,
                                              const Error& error, Origin origin);

  /// Why `operation` may not start, if so.
  [[nodiscard]] std::optional<Error> forbid(const AnyOperation& operation) const {
    return revoked_.empty() ? std::nullopt : look_up(operation);
  }

  /// Whether `context`, or the group that it belongs to, is among them.
  [[nodiscard]] bool covers(Context context, Context base_context) const {
    return !revoked_.empty() && (revoked_.contains(context) || revoked_.contains(base_context));
  }

 private:
  [[nodiscard]] std::optional<Error> look_up(const AnyOperation& operation) const;

  Router& router_;
  Ledger& ledger_;
  Epitaphs revoked_;
};

}  // namespace antiphon
