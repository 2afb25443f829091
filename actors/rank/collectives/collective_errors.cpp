#include "actors/rank/collectives/collective_errors.hpp"

#include "runtime/system/ranks_text.hpp"

#include <fmt/format.h>

#include <optional>
#include <string>
#include <vector>

namespace antiphon {
namespace {

/// "all_reduce #6", or "all_reduce on key 7"
std::string describe(const CollectiveOperation& collective) {
  if (const Members& members = *collective.members;
      collective.signature.variant == Signature::Variant::subgroup) {
    return fmt::format("subgroup of {} ranks from {} to {}{}", members.size(),
                       members.display_rank(0), members.display_rank(members.size() - 1),
                       collective.key ? fmt::format(" on key {}", *collective.key) : "");
  }
  return collective.key ? fmt::format("{} on key {}", collective.name, *collective.key)
                        : fmt::format("{} #{}", collective.name, collective.number);
}

/// What a collective is waiting for.
struct Wait {
  std::string text;  ///< "for rank 1 to call it"
  std::vector<int> ranks;
};

/// For a collective whose signature check is not done.
Wait wait_in_check(const CollectiveTask& task, const std::vector<int>& missing, bool all_reply) {
  if (!missing.empty()) {
    // A rank that froze halfway may have let others finish, which are then not in the call either.
    return {"for " + ranks_text(missing) + (all_reply ? " to call it" : ""), missing};
  }
  std::vector<int> ranks;
  const Subtree block = task.check.awaited_ranks();
  for (int rank = block.first; rank < block.last; ++rank) {
    ranks.push_back(task.members.display_rank(rank));
  }
  return {"to hear from " + ranks_text(ranks), ranks};
}

/// Goes by the peers' status replies if they explain the wait, and else by what this rank has seen.
Wait wait_of(const CollectiveOperation& collective, const QueueProgress& progress,
             const Interruption& why) {
  using enum OperationStatus;
  const Members& members = *collective.members;
  const auto silent = why.ranks_with({no_reply}, members);
  const auto missing = why.ranks_with({no_reply, not_called}, members);
  if (&collective != &progress.front) {
    return {"for " + describe(progress.front) + " to end", missing};
  }
  const CollectiveTask* const task = progress.task;
  const bool is_checking = task != nullptr && task->waits_for_signature();
  if (!is_checking || missing.empty()) {
    if (collective.gpu && !collective.gpu->are_inputs_ready()) {
      return {"for earlier work on its CUDA stream", {members.own_display_rank()}};
    }
    if (const auto late = why.ranks_with({waiting_for_stream}, members); !late.empty()) {
      return {"for earlier work on the CUDA stream of " + ranks_text(late), late};
    }
  }
  if (is_checking) {
    return wait_in_check(*task, missing, silent.empty());
  }
  if (!silent.empty()) {
    return {"to exchange data with " + ranks_text(silent), silent};
  }
  if (task == nullptr) {
    return {progress.is_detached ? "for NCCL" : "for its GPU", {}};
  }
  if (const auto awaited = task->executor ? task->executor->awaited_rank() : std::nullopt) {
    const std::vector ranks{members.display_rank(*awaited)};
    return {"to exchange data with " + ranks_text(ranks), ranks};
  }
  return {"for its data to be reduced", {}};
}

}  // namespace

Error interruption_error(const CollectiveOperation& collective, const QueueProgress& progress,
                         const Interruption& why) {
  const Members& members = *collective.members;
  const int rank = members.own_display_rank();
  const std::string event =
      fmt::format("{} {} at rank {}", describe(collective), why.what_happened, rank);
  const Wait wait = wait_of(collective, progress, why);
  if (why.code != ErrorCode::timeout) {
    return failure(why.code, event + ", waiting " + wait.text, {rank});
  }
  if (&collective == &progress.front && progress.task != nullptr &&
      progress.task->check.calls_differ()) {
    const Error mismatch = mismatch_error(*progress.task);
    const Error rest = why.error("; the rest was still waiting " + wait.text, wait.ranks, members);
    return failure(mismatch.code(), mismatch.reason() + rest.reason(), mismatch.ranks());
  }
  for (const StatusReply& reply : why.replies) {
    if (const auto& earlier = reply.failure) {
      return failure(why.code, event + "; before that, " + earlier->reason(), earlier->ranks());
    }
  }
  return why.error(event + ", waiting " + wait.text, wait.ranks, members);
}

Error mismatch_error(const CollectiveTask& task) {
  return task.check.report()->error([&](int rank) { return task.members.display_rank(rank); });
}

Error follow_on_error(const CollectiveOperation& collective, const Error& cause) {
  if (cause.code() == ErrorCode::shutdown || cause.code() == ErrorCode::aborted) {
    return cause;
  }
  const char* const effect = collective.signature.variant == Signature::Variant::subgroup
                                 ? "these ranks can now make a subgroup only on another key"
                             : collective.key ? "no collective can complete on this key any more"
                                              : "no collective can complete on this group any more";
  return failure(cause.code(), fmt::format("{}, because {}", effect, cause.reason()),
                 cause.ranks());
}

}  // namespace antiphon
