// The hooks that round to 16 bits.

#include <antiphon/coroutine.hpp>
#include <antiphon/hooks.hpp>

#include "actors/training/bad_alloc.hpp"
#include "actors/training/hooks/error_feedback.hpp"
#include "runtime/kernels/hook_kernels.hpp"

#include <fmt/format.h>

#include <optional>

namespace antiphon {
namespace {

struct HalfPrecisionState final : HookState {
  void serialize(Archive& archive) override {
    archive(feedback);
    if (inner) {
      archive(*inner);
    }
  }

  ErrorFeedback feedback{1};  // A rounding error needs no headroom.
  DeviceArray rounded;
  std::unique_ptr<HookState> inner;
};

class HalfPrecisionHook final : public CommHook {
 public:
  HalfPrecisionHook(DataType type, std::optional<Hook> inner) noexcept
      : type_(type), inner_(std::move(inner)) {}

  Future<void> run(GradBucket bucket) const override {
    HalfPrecisionState& own = state(bucket);
    const ErrorFeedback::Buffers buffers = own.feedback.begin_step(bucket);
    const Buffer rounded = own.rounded.like(bucket.buffer(), type_);
    // Dividing first allows a gradient that is too large for f16, if its share of the mean is not.
    kernels_for(rounded).round_with_feedback(rounded, buffers.error, buffers.gradient,
                                             inner_ ? 1 : bucket.group().size());
    const Future<void> averaged =
        inner_ ? (*inner_)->run(inner_view(bucket)) : bucket.group().all_reduce(rounded);
    co_await averaged;
    kernels::cast(buffers.gradient, rounded);
    own.feedback.end_step(bucket.buffer());
  }

  Future<void> after_update(GradBucket bucket) const override {
    return inner_ ? (*inner_)->after_update(inner_view(bucket)) : CommHook::after_update(bucket);
  }

  Future<void> before_broadcast(GradBucket bucket) const override {
    return inner_ ? (*inner_)->before_broadcast(inner_view(bucket))
                  : CommHook::before_broadcast(bucket);
  }

  bool has_local_weights(const GradBucket& bucket) const override {
    return inner_ && (*inner_)->has_local_weights(inner_view(bucket));
  }

  void on_overflow(const GradBucket& bucket) const override {
    state(bucket).feedback.reset();
    if (inner_) {
      (*inner_)->on_overflow(inner_view(bucket));
    }
  }

  void carry_over(const GradBucket& bucket, const GradBucket& previous) const override {
    state(bucket).feedback.take_residual(state(previous).feedback);
    if (inner_) {
      (*inner_)->carry_over(inner_view(bucket), inner_view(previous));
    }
  }

  std::string name() const override {
    return inner_ ? fmt::format("{}({})", to_string(type_), (*inner_)->name())
                  : std::string(to_string(type_));
  }

  std::unique_ptr<HookState> make_state() const override {
    auto own = std::make_unique<HalfPrecisionState>();
    own->inner = inner_ ? (*inner_)->make_state() : nullptr;
    return own;
  }

 private:
  static HalfPrecisionState& state(const GradBucket& bucket) {
    return detail::state_of<HalfPrecisionState>(bucket);
  }

  [[nodiscard]] GradBucket inner_view(const GradBucket& bucket) const {
    HalfPrecisionState& own = state(bucket);
    return bucket.with(own.rounded.like(bucket.buffer(), type_), own.inner.get());
  }

  DataType type_;
  std::optional<Hook> inner_;
};

}  // namespace

Hook hooks::f16() { return make_hook(HalfPrecisionHook(DataType::f16, std::nullopt)); }
Hook hooks::bf16() { return make_hook(HalfPrecisionHook(DataType::bf16, std::nullopt)); }
Hook hooks::f16(Hook inner) {
  return make_hook(HalfPrecisionHook(DataType::f16, std::move(inner)));
}
Hook hooks::bf16(Hook inner) {
  return make_hook(HalfPrecisionHook(DataType::bf16, std::move(inner)));
}

}  // namespace antiphon
