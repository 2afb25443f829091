#pragma once

#include <antiphon/comm_hook.hpp>

namespace antiphon {

/// Calls `member` of `hook` for `bucket`. The reducer makes every call of `run`, `after_update` and
/// `before_broadcast` through this function, from a continuation or coroutine and never on the
/// loop. `group` identifies the runtime. `hook` outlives the future.
Future<void> call_hook(const Group& group, const CommHook& hook,
                       Future<void> (CommHook::*member)(GradBucket) const, GradBucket bucket);

}  // namespace antiphon
