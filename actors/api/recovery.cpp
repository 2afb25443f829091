#include "actors/api/call.hpp"

#include <fmt/core.h>

// The calls with which a program answers a failure.

namespace antiphon {

void Group::abort(std::string_view reason) const {
  const std::string target = key_ ? fmt::format("key {}", *key_) : "the group";
  runtime_->abort(members_, context_,
                  failure(ErrorCode::aborted,
                          fmt::format("rank {} aborted {}{}{}", rank(), target,
                                      reason.empty() ? "" : ": ", reason),
                          {rank()}));
}

Future<Group> Group::shrink(const CallOptions& options) const {
  return detail::Call::start<ShrinkOperation, Group>(
      *this, "shrink", options, [&](ShrinkOperation& call) {
        call.found = [&call, parent = *this](std::shared_ptr<const Members> team, Context context) {
          store_value(call, detail::Call::child(parent, std::move(team), context));
        };
      });
}

Future<LostRank> Group::next_lost_rank(const CallOptions& options) const {
  return detail::Call::start<LossOperation, LostRank>(
      *this, "next_lost_rank", options,
      [&](LossOperation& call) { call.timeout = options.timeout.value_or(no_timeout); });
}

}  // namespace antiphon
