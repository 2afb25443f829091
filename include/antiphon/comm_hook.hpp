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
/// A hook never changes: it is called for several buckets at once, and one may serve many reducers.
/// What it must remember belongs to each bucket; see `CppCommHook`. If a call throws, or its future
/// fails, the step fails on every rank.
class ANTIPHON_API CommHook {
 public:
  virtual ~CommHook() = default;

  /// Replaces `bucket.buffer()` by its mean over the ranks, or by what is to stand for that.
  virtual Future<void> run(GradBucket bucket) const = 0;
  /// Called for each bucket by `GradientReducer::after_update`. A hook may write weights only here
  /// and in `before_broadcast`.
  virtual Future<void> after_update(GradBucket bucket) const;

  /// Called for each bucket, on every rank, at the end of a step that has left an infinity or NaN
  /// in any. The program will skip that step, so what the state has kept of it should go.
  virtual void on_overflow(const GradBucket& /*bucket*/) const {}

  /// Ranks, and saved states, whose hooks' names differ are refused.
  [[nodiscard]] virtual std::string name() const { return "custom"; }
  /// The state that a bucket starts with, if any.
  [[nodiscard]] virtual std::unique_ptr<HookState> make_state() const { return nullptr; }

  // These two are for a hook that lets the ranks' weights differ, as post-local SGD does.

  /// Called for each bucket, on every rank, before `create`, `join` or `regroup` gives all ranks
  /// the weights of one. The hook can first combine the ranks' weights, so that no rank's updates
  /// are lost. In `regroup`, the state is as the failed step has left it.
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

/// A hook with a `State` for each bucket, which is saved and loaded as `Archive` says.
template <std::default_initializable State>
class CppCommHook : public CommHook {
 public:
  [[nodiscard]] std::unique_ptr<HookState> make_state() const override {
    return std::make_unique<Box>(initial_state());
  }

 protected:
  [[nodiscard]] virtual State initial_state() const { return State(); }

  [[nodiscard]] static State& state(const GradBucket& bucket) {
    return detail::state_of<Box>(bucket).value;
  }

 private:
  struct Box final : HookState {
    explicit Box(State initial) : value(std::move(initial)) {}
    void serialize(Archive& archive) override { archive(value); }
    State value;
  };
};

/// A shared handle to a hook. Wherever one is taken, a name, a lambda or a `CommHook` will do.
class ANTIPHON_API Hook {
 public:
  /// The plain all-reduce.
  Hook() noexcept = default;

  /// A built-in hook, as `hooks::parse` reads it.
  template <std::convertible_to<std::string_view> Text>
  Hook(const Text& text) : Hook(named(text)) {}

  template <std::derived_from<CommHook> Kind>
  Hook(Kind hook) : hook_(std::make_shared<const Kind>(std::move(hook))) {}
  template <std::derived_from<CommHook> Kind>
  Hook(std::shared_ptr<Kind> hook) noexcept : hook_(std::move(hook)) {}

  /// A function that does what `CommHook::run` does. It lives as long as the reducer, so a lambda
  /// that is a coroutine may have captures.
  template <class Function>
    requires std::is_invocable_r_v<Future<void>, const Function&, GradBucket&>
  Hook(Function function) : Hook(Call<Function>(std::move(function))) {}

  const CommHook& operator*() const noexcept;
  const CommHook* operator->() const noexcept { return &**this; }

 private:
  template <class Function>
  class Call final : public CommHook {
   public:
    explicit Call(Function function) : function_(std::move(function)) {}
    // A coroutine, so that the bucket outlasts a function that takes it by reference.
    Future<void> run(GradBucket bucket) const override { co_await function_(bucket); }

   private:
    Function function_;
  };

  static Hook named(std::string_view text);

  std::shared_ptr<const CommHook> hook_;
};

}  // namespace antiphon
