#include "actors/collectives/dispute.hpp"

#include "actors/operation.hpp"
#include "actors/protocol/frames.hpp"
#include "runtime/system/settings.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace antiphon {
namespace {

constexpr std::size_t max_factions = 8;

/// Followed by the factions, then by the refusal.
struct Preamble {
  std::uint16_t factions = 0;
  std::uint16_t code = 0;
  std::int32_t refuser = -1;
};

}  // namespace

Dispute Dispute::of_callers(Block ranks, const Signature& signature) {
  Dispute dispute;
  dispute.factions_.push_back({signature, ranks.first, ranks.size()});
  return dispute;
}

Dispute Dispute::of_refusal(int rank, const Error& error) {
  Dispute dispute;
  dispute.refuser_ = rank;
  dispute.refusal_ = error.reason();
  dispute.code_ = error.code();
  return dispute;
}

std::vector<std::byte> Dispute::encode() const {
  std::vector<std::byte> body;
  append(body, object_bytes(Preamble{static_cast<std::uint16_t>(factions_.size()),
                                     static_cast<std::uint16_t>(code_), refuser_.value_or(-1)}));
  append(body, std::as_bytes(std::span(factions_)));
  append(body, text_bytes(refusal_));
  return body;
}

Dispute Dispute::decode(Bytes bytes) {
  Dispute dispute;
  const auto preamble = take<Preamble>(bytes);
  expect(preamble.factions <= max_factions, "a dispute has too many sides");
  for (std::uint32_t index = 0; index < preamble.factions; ++index) {
    const int size = dispute.factions_.emplace_back(take<Faction>(bytes)).size;
    expect(size > 0 && size <= max_ranks, "a side of a dispute has an impossible size");
  }
  if (preamble.refuser >= 0) {
    dispute.refuser_ = preamble.refuser;
    dispute.refusal_ = text_of(bytes);
    dispute.code_ = static_cast<ErrorCode>(preamble.code);
  }
  return dispute;
}

void Dispute::merge(const Dispute& other) {
  for (const Faction& theirs : other.factions_) {
    const auto own = std::ranges::find(factions_, theirs.signature, &Faction::signature);
    if (own == factions_.end()) {
      factions_.push_back(theirs);
    } else {
      own->lowest_rank = std::min(own->lowest_rank, theirs.lowest_rank);
      own->size += theirs.size;
    }
  }
  std::ranges::sort(factions_, {}, &Faction::lowest_rank);
  factions_.resize(std::min(factions_.size(), max_factions));
  if (other.refuser_ && (!refuser_ || other.refuser_ < refuser_)) {
    refuser_ = other.refuser_;
    refusal_ = other.refusal_;
    code_ = other.code_;
  }
}

Error Dispute::verdict(const Members& team) const {
  if (refuser_ && !is_mismatch()) {
    const int rank = team.alias(*refuser_);
    return failure(code_, fmt::format("rank {} refused its call: {}", rank, refusal_), {rank});
  }
  std::string reason = "the ranks made different calls:";
  std::vector<int> ranks;
  for (const Faction& faction : factions_) {
    const int others = faction.size - 1;
    reason += fmt::format(
        "{} rank {}{} called {}", ranks.empty() ? "" : ";", team.alias(faction.lowest_rank),
        others == 0 ? "" : fmt::format(" and {} more", others), to_string(faction.signature));
    ranks.push_back(team.alias(faction.lowest_rank));
  }
  const auto gives_counts = [](const Faction& faction) {
    return faction.signature.variant == Signature::Variant::negotiated;
  };
  if (std::ranges::any_of(factions_, gives_counts) &&
      !std::ranges::all_of(factions_, gives_counts)) {
    reason += "; if one rank gives counts or a list, all must, if only as {{}, Counts()}";
  }
  return failure(ErrorCode::mismatch, reason, ranks);
}

}  // namespace antiphon
