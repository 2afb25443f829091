// The all-reduce and no-op hooks, and the default members of `CommHook`.

#include <antiphon/hooks.hpp>
#include <antiphon/promise.hpp>

#include "actors/training/bad_alloc.hpp"

namespace antiphon {
namespace {

class AllReduceHook final : public CommHook {
 public:
  Future<void> run(GradBucket bucket) const override {
    return bucket.group().all_reduce(bucket.buffer(), ReduceOp::AVG);
  }
  std::string name() const override { return "allreduce"; }
};

class NoopHook final : public CommHook {
 public:
  Future<void> run(GradBucket /*bucket*/) const override { return make_ready_future(); }
  std::string name() const override { return "noop"; }
};

}  // namespace

// NOLINTNEXTLINE(performance-unnecessary-value-param): an override may be a coroutine
Future<void> CommHook::after_update(GradBucket /*bucket*/) const { return make_ready_future(); }

// NOLINTNEXTLINE(performance-unnecessary-value-param): an override may be a coroutine
Future<void> CommHook::before_broadcast(GradBucket /*bucket*/) const { return make_ready_future(); }

const CommHook& Hook::operator*() const noexcept {
  static const AllReduceHook all_reduce;
  return hook_ ? *hook_ : all_reduce;
}

Hook hooks::all_reduce() { return {}; }
Hook hooks::noop() { return make_hook(NoopHook()); }

}  // namespace antiphon
