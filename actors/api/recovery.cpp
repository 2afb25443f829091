#include <antiphon/lost_rank.hpp>

#include "actors/api/call.hpp"

#include <memory>
#include <string_view>
#include <utility>

// The calls with which a program answers a failure.

namespace antiphon {

void Group::abort(std::string_view reason) const {
  detail::Call::abort(*this, reason, /*is_routine=*/false);
}

Future<Group> Group::shrink(const CallOptions& options) const {
  return detail::Call::start<ShrinkOperation, Group>(
      *this, "shrink", options, [&](ShrinkOperation& call) {
        call.store_group = [&call, parent = *this](std::shared_ptr<const Members> members,
                                                   Context context) {
          store_value(call, detail::Call::child(parent, std::move(members), context));
        };
      });
}

Future<LostRank> Group::next_lost_rank(const CallOptions& options) const {
  return detail::Call::start<LostRankOperation, LostRank>(
      *this, "next_lost_rank", options,
      [&](LostRankOperation& call) { call.timeout = options.timeout.value_or(no_timeout); });
}

}  // namespace antiphon
