#include "actors/collectives/post_mortem.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace antiphon {

namespace {

/// "all_reduce #6", or "all_reduce on key 7"
std::string describe(const CollectiveOperation& collective) {
  if (const Members& team = *collective.team;
      collective.signature.variant == Signature::Variant::subgroup) {
    return fmt::format("subgroup of {} ranks from {} to {}", team.size(), team.alias(0),
                       team.alias(team.size() - 1));
  }
  return collective.key ? fmt::format("{} on key {}", collective.name, *collective.key)
                        : fmt::format("{} #{}", collective.name, collective.number);
}

struct Wait {
  std::string text;  ///< "for rank 1 to call it"
  std::vector<int> ranks;
};

/// By what the ranks have said if that explains it, and otherwise by what this one has seen.
Wait wait_of(const CollectiveOperation& collective, const Scene& scene, const Interruption& why) {
  const Members& team = *collective.team;
  const auto silent = why.ranks_that_are(Standing::silent, Standing::silent, team);
  const auto missing = why.ranks_that_are(Standing::silent, Standing::absent, team);
  if (&collective != &scene.front) {
    return {"for " + describe(scene.front) + " to end", missing};
  }
  const auto held_up = why.ranks_that_are(Standing::held_up, Standing::held_up, team);
  if (scene.agreement == nullptr || scene.agreement->over() || missing.empty()) {
    if (collective.gpu && !collective.gpu->is_reached()) {
      return {"for the work before it in its stream", {team.alias(team.rank())}};
    }
    if (!held_up.empty()) {
      return {"for the work before it in the stream of " + ranks_text(held_up), held_up};
    }
  }
  if (scene.agreement == nullptr) {
    return {!silent.empty()     ? "to exchange data with " + ranks_text(silent)
            : scene.is_launched ? "for NCCL"
                                : "for its GPU",
            silent};
  }
  if (!scene.agreement->over() && !missing.empty()) {
    // A rank that froze halfway may have let others finish, who are then not in it either.
    return {"for " + ranks_text(missing) + (silent.empty() ? " to call it" : ""), missing};
  }
  if (!scene.agreement->over()) {
    std::vector<int> ranks;
    const Block block = scene.agreement->awaited_ranks();
    for (int rank = block.first; rank < block.last; ++rank) {
      ranks.push_back(team.alias(rank));
    }
    return {"to hear from " + ranks_text(ranks), ranks};
  }
  const auto awaited = scene.job->awaited_rank();
  if (silent.empty() && !awaited) {
    return {"for its data to be reduced", {}};
  }
  const auto ranks = silent.empty() ? std::vector{team.alias(*awaited)} : silent;
  return {"to exchange data with " + ranks_text(ranks), ranks};
}

}  // namespace

Error interruption_error(const CollectiveOperation& collective, const Scene& scene,
                         const Interruption& why) {
  const Members& team = *collective.team;
  const int rank = team.alias(team.rank());
  const std::string event =
      fmt::format("{} {} at rank {}", describe(collective), why.what_happened, rank);
  const Wait wait = wait_of(collective, scene, why);
  if (why.code != ErrorCode::timeout) {
    return failure(why.code, event + ", waiting " + wait.text, {rank});
  }
  if (&collective == &scene.front && scene.agreement != nullptr &&
      scene.agreement->has_mismatch()) {
    const Error verdict = scene.agreement->dispute()->verdict(team);
    const Error rest = why.error("; the rest was still waiting " + wait.text, wait.ranks, team);
    return failure(verdict.code(), verdict.reason() + rest.reason(), verdict.ranks());
  }
  const auto has_failed = [](const Testimony& each) { return each.failure.has_value(); };
  if (const auto earlier = std::ranges::find_if(why.testimonies, has_failed);
      earlier != why.testimonies.end()) {
    return failure(why.code, event + "; before that, " + earlier->failure->reason(),
                   earlier->failure->ranks());
  }
  return why.error(event + ", waiting " + wait.text, wait.ranks, team);
}

Error aftermath(const CollectiveOperation& collective, const Error& cause) {
  if (cause.code() == ErrorCode::shutdown || cause.code() == ErrorCode::aborted) {
    return cause;
  }
  const char* const lost = collective.signature.variant == Signature::Variant::subgroup
                               ? "these ranks can make no subgroup any more, but on a keyed view"
                           : collective.key ? "no collective can complete on this key any more"
                                            : "no collective can complete on this group any more";
  return failure(cause.code(), fmt::format("{}, because {}", lost, cause.reason()), cause.ranks());
}

}  // namespace antiphon
