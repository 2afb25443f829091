#pragma once

#include <antiphon/coroutine.hpp>
#include <antiphon/export.hpp>
#include <antiphon/future.hpp>
#include <antiphon/grad_bucket.hpp>

#include <concepts>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

namespace antiphon {

/// Decides how a bucket of gradients is averaged over the ranks.
///
/// A hook is immutable, because it is called for several buckets at once and may serve many
/// reducers. Its state is kept per bucket; see `CppCommHook`. If a call throws, or its future
/// fails, the step fails on every rank.
///
/// A hook runs where a continuation would, and never inside `mark_ready`. A rank that has called
/// `join` runs it on zeros. A hook that touches memory only through `DeviceArray` and
/// `antiphon::kernels` works on a GPU too.
class ANTIPHON_API CommHook {
 public:
  virtual ~CommHook() = default;

  /// Replaces `bucket.buffer()` by its mean over the ranks, or by an approximation of the mean.
  virtual Future<void> run(GradBucket bucket) const = 0;
  /// Called for each bucket by `GradientReducer::after_update`. A hook may write weights only here
  /// and in `before_broadcast`.
  virtual Future<void> after_update(GradBucket bucket) const;

  /// Called for each bucket, on every rank, at the end of a step in which any bucket had an
  /// infinity or NaN. The program will skip that step, so the hook should discard what it kept from
  /// the step.
  virtual void on_overflow(const GradBucket& /*bucket*/) const {}

  /// Called for each bucket at the end of `GradientReducer::regroup`, unless this rank's last step
  /// has failed. `bucket` has a new state from `make_state`, and the hook may move into it what
  /// still has a meaning of the state of `previous`, which has the old group. Other ranks, such as
  /// newcomers, keep their new states. So move nothing that must be equal on all ranks.
  virtual void carry_over(const GradBucket& /*bucket*/, const GradBucket& /*previous*/) const {}

  /// Identifies the hook. All ranks, and a state that is loaded, must have the same name.
  [[nodiscard]] virtual std::string name() const { return "custom"; }
  /// Returns a bucket's initial state, or null if the hook has no state.
  [[nodiscard]] virtual std::unique_ptr<HookState> make_state() const { return nullptr; }

  /// @name For a hook that lets the ranks' weights differ, such as post-local SGD

  /// Called for each bucket, on every rank, before `create`, `join` or `regroup` broadcasts one
  /// rank's weights. The hook can first combine the ranks' weights, so that no rank's updates are
  /// lost. In `regroup`, the state is as the failed step left it.
  virtual Future<void> before_broadcast(GradBucket bucket) const;
  /// Whether the bucket's weights have updates that only this rank has. If so,
  /// `GradientReducer::save_state` includes them.
  [[nodiscard]] virtual bool has_local_weights(const GradBucket& /*bucket*/) const { return false; }
};

namespace detail {

template <class Kind>
Kind& state_of(const GradBucket& bucket) {
  auto* const state = dynamic_cast<Kind*>(bucket.state());
  if (state == nullptr) {
    throw_misuse("CommHook::run", "the bucket's state did not come from this hook's `make_state`");
  }
  return *state;
}

}  // namespace detail

/// A hook with a `State` for each bucket. The state is saved and loaded through an `Archive`.
template <std::default_initializable State>
class CppCommHook : public CommHook {
 public:
  [[nodiscard]] std::unique_ptr<HookState> make_state() const override {
    return std::make_unique<StateHolder>(initial_state());
  }

 protected:
  [[nodiscard]] virtual State initial_state() const { return State(); }

  [[nodiscard]] static State& state(const GradBucket& bucket) {
    return detail::state_of<StateHolder>(bucket).value;
  }

 private:
  struct StateHolder final : HookState {
    explicit StateHolder(State initial) : value(std::move(initial)) {}
    void serialize(Archive& archive) override { archive(value); }
    State value;
  };
};

/// A shared handle to a hook. A hook's name, a lambda and a `CommHook` all convert to it.
class ANTIPHON_API Hook {
 public:
  /// The plain all-reduce.
  Hook() noexcept = default;

  /// A built-in hook, in the syntax of `hooks::parse`.
  template <std::convertible_to<std::string_view> Text>
  Hook(const Text& text) : Hook(named(text)) {}

  template <std::derived_from<CommHook> Kind>
  Hook(Kind hook) : hook_(std::make_shared<const Kind>(std::move(hook))) {}
  template <std::derived_from<CommHook> Kind>
  Hook(std::shared_ptr<Kind> hook) noexcept : hook_(std::move(hook)) {}

  /// A function that implements `CommHook::run`. The function lives as long as the reducer, so a
  /// lambda that is a coroutine may have captures.
  template <class Function>
    requires std::is_invocable_r_v<Future<void>, const Function&, GradBucket&>
  Hook(Function function) : Hook(FunctionHook<Function>(std::move(function))) {}

  const CommHook& operator*() const noexcept;
  const CommHook* operator->() const noexcept { return &**this; }

 private:
  template <class Function>
  class FunctionHook final : public CommHook {
   public:
    explicit FunctionHook(Function function) : function_(std::move(function)) {}
    // This is a coroutine, so that `bucket` outlives a function that takes it by reference.
    Future<void> run(GradBucket bucket) const override { co_await function_(bucket); }

   private:
    Function function_;
  };

  static Hook named(std::string_view text);

  std::shared_ptr<const CommHook> hook_;
};

}  // namespace antiphon
