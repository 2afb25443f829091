#pragma once

#include "actors/api/call.hpp"

#include <functional>

namespace antiphon {

/// Posts a `JoinOperation` on `world`. `fill` sets its `start` and `stop`.
Future<Group> start_join(const Group& world, const CallOptions& options,
                         const std::function<void(JoinOperation&)>& fill);

/// `Group::shrink`, in the sequence of `topic`.
Future<Group> start_shrink(const Group& group, ConsensusTopic topic, const char* name,
                           const CallOptions& options);

}  // namespace antiphon
