#pragma once

#include "actors/collectives/execution.hpp"
#include "actors/operation.hpp"
#include "runtime/settings.hpp"

#include <map>
#include <tuple>

namespace antiphon {

/// How a collective's data moves.
enum class Carriage : std::uint8_t {
  riding,   ///< In the frames of the agreement.
  copying,  ///< In chunks, after the agreement.
  lending,  ///< The same, but the chunks are loans.
};

/// Chooses each collective's algorithm, from nothing but what all ranks have agreed on.
class Planner {
 public:
  Planner(int rank, int size, const Settings& settings);

  [[nodiscard]] const Schedule& agreement_pattern() const noexcept { return agreement_pattern_; }
  [[nodiscard]] bool rides(const CollectiveOperation& collective) const noexcept;

  /// Reads the factor, and so is for when the collective starts. Throws `Error` for a bad one.
  [[nodiscard]] Operands operands(const CollectiveOperation& collective) const;
  /// It lives as long as the planner.
  [[nodiscard]] const Schedule& schedule(const Signature& signature, Carriage carriage);
  [[nodiscard]] Pipeline pipeline(const Signature& signature, const Operands& operands,
                                  Carriage carriage) const noexcept;

 private:
  [[nodiscard]] Schedule build(const Signature& signature, Carriage carriage) const;

  int rank_;
  int size_;
  const Settings& settings_;
  Schedule agreement_pattern_;
  /// By kind, carriage, root, and whether there is a factor.
  std::map<std::tuple<CollectiveKind, Carriage, int, bool>, Schedule> schedules_;
};

}  // namespace antiphon
