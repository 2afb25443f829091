#include "actors/training/reducer/call_hook.hpp"

#include <utility>

namespace antiphon {

Future<void> call_hook(const Group& /*group*/, const CommHook& hook,
                       Future<void> (CommHook::*member)(GradBucket) const, GradBucket bucket) {
  return (hook.*member)(std::move(bucket));
}

}  // namespace antiphon
