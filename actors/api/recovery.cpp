#include <antiphon/lost_rank.hpp>

#include "actors/api/membership_calls.hpp"

#include <algorithm>
#include <memory>
#include <string_view>
#include <utility>

// The calls with which a program answers a failure, and changes a group's members.

namespace antiphon {
namespace {

RegroupResult describe_regroup(const Members& before, const Members& after, const Group& group) {
  RegroupResult result{group, {}, {}, {}};
  for (int rank = 0; rank < before.size(); ++rank) {
    if (!after.contains(before.peer(rank))) {
      result.left.push_back(rank);
    }
  }
  for (int rank = 0; rank < after.size(); ++rank) {
    if (const PeerId peer = after.peer(rank); before.contains(peer)) {
      result.former_ranks.emplace_back(before.rank_of(peer));
    } else {
      result.former_ranks.emplace_back();
      result.joined.push_back(rank);
    }
  }
  return result;
}

void check_limits(const RegroupOptions& limits, int size) {
  if (const int most = std::max(size, max_grown_ranks);
      limits.min_size < 1 || limits.min_size > most) {
    refuse_argument("`min_size` is {}; expected 1 to {}", limits.min_size, most);
  }
  if (limits.max_size && *limits.max_size < limits.min_size) {
    refuse_argument("`max_size` is {}, which is below `min_size`, {}", *limits.max_size,
                    limits.min_size);
  }
}

}  // namespace

void Group::abort(std::string_view reason) const {
  detail::Call::abort(*this, reason, /*is_routine=*/false);
}

Future<Decision> Group::agree(bool ok, const CallOptions& options) const {
  return detail::Call::start<AgreeOperation, Decision>(
      *this, "agree", options, [&](AgreeOperation& call) { call.vote.ok = ok; });
}

Future<RegroupResult> Group::regroup(const RegroupOptions& limits,
                                     const CallOptions& options) const {
  return detail::Call::start<RegroupOperation, RegroupResult>(
      *this, "regroup", options, [&](RegroupOperation& call) {
        check_limits(limits, size());
        runtime_->check_process();
        call.min_size = limits.min_size;
        call.max_size = limits.max_size.value_or(max_grown_ranks);
        call.ports = runtime_->joins().own_ports();
        call.store_group = [&call, parent = *this](const std::shared_ptr<const Members>& members,
                                                   Context context) {
          store_value(call, describe_regroup(*call.members, *members,
                                             detail::Call::child(parent, members, context)));
        };
      });
}

Future<Group> start_shrink(const Group& group, ConsensusTopic topic, const char* name,
                           const CallOptions& options) {
  return detail::Call::start<RegroupOperation, Group>(
      group, name, options, [&](RegroupOperation& call) {
        call.topic = topic;
        call.store_group = [&call, group](std::shared_ptr<const Members> members, Context context) {
          store_value(call, detail::Call::child(group, std::move(members), context));
        };
      });
}

Future<Group> Group::shrink(const CallOptions& options) const {
  return start_shrink(*this, ConsensusTopic::regroup, "shrink", options);
}

Future<LostRank> Group::next_lost_rank(const CallOptions& options) const {
  return detail::Call::start<LostRankOperation, LostRank>(
      *this, "next_lost_rank", options,
      [&](LostRankOperation& call) { call.timeout = options.timeout.value_or(no_timeout); });
}

}  // namespace antiphon
