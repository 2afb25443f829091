#include "actors/training/reducer/call_hook.hpp"

#include "actors/api/call.hpp"

#include <utility>

namespace antiphon {

Future<void> call_hook(const Group& group, const CommHook& hook,
                       Future<void> (CommHook::*member)(GradBucket) const, GradBucket bucket) {
  std::optional<Future<void>> result;
  detail::Call::runtime(group)->worker_pool().run(
      message::RunHook{&hook, member, &bucket, &result});
  return std::move(result).value();
}

}  // namespace antiphon
