#include "actors/collectives/prelude.hpp"

#include "actors/nccl/cargo.hpp"

#include <algorithm>
#include <limits>

namespace antiphon {
namespace {

/// In the place of a stamp: the communicator has been aborted since the cards were shown.
constexpr std::uint64_t veto = std::numeric_limits<std::uint64_t>::max();

}  // namespace

template <class T>
void Prelude::gather(std::vector<T>& all, const T& own, std::optional<Execution>& rider) {
  static_assert(sizeof(T) * max_ranks / 2 <= max_body_bytes,
                "a vote speaks for up to half the ranks");
  const Members& team = *collective_->team;
  all.assign(static_cast<std::size_t>(team.size()), own);
  operands_ = internal_operands(CollectiveKind::all_gather,
                                all[static_cast<std::size_t>(team.rank())], all, team.size());
  Arithmetic arithmetic;
  arithmetic.units_per_element = sizeof(T);
  rider.emplace(operands_, std::move(arithmetic),
                Plan{team.script({.kind = CollectiveKind::all_gather}), Algorithm::latency,
                     max_body_bytes, 1});
}

void Prelude::begin_turn(std::optional<Execution>& rider) {
  if (!terms_) {
    gather(cards_,
           nccl_can_carry(*collective_) ? launches_.card_for(*collective_, clique()) : Card(),
           rider);
    return;
  }
  if (launches_.is_current(*terms_)) {
    launch_ = launches_.begin(*terms_, collective_, cargo_of(collective_), on_landed_);
  }
  gather(stamps_, launch_ ? launch_->stamp() : veto, rider);
}

Prelude::Outcome Prelude::end_turn() {
  if (!terms_) {
    terms_ = Launches::terms_of(clique(), cards_);
    return terms_ ? Outcome::another_turn : Outcome::staged;
  }
  if (const std::uint64_t stamp = std::ranges::max(stamps_); stamp != veto) {
    launch_->decide(stamp);
    return Outcome::launched;
  }
  if (launch_ && launch_->is_interrupted()) {
    collective_->interruption = launch_->interruption();
  }
  withdraw();
  terms_.reset();
  return Outcome::another_turn;
}

void Prelude::withdraw() noexcept {
  if (const auto launch = std::exchange(launch_, nullptr)) {
    launch->abandon();
  }
}

}  // namespace antiphon
