#pragma once

#include <antiphon/detail/state.hpp>
#include <antiphon/executor.hpp>
#include <antiphon/export.hpp>

#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <mutex>
#include <type_traits>
#include <utility>
#include <vector>

namespace antiphon::detail {

class Waiter;

/// One link of a chain: it waits for input states, runs a user's code, and settles its own.
///
/// Links never call each other. Each becomes a task when its inputs are ready, so neither running
/// a chain, nor failing, cancelling or destroying it, recurses.
class ANTIPHON_API Continuation : public Listener,
                                  public std::enable_shared_from_this<Continuation> {
 public:
  using Inputs = std::vector<std::shared_ptr<State>>;
  enum class Trigger : std::uint8_t {
    all,    ///< It runs when all inputs are ready.
    value,  ///< The same, for one input whose value it consumes, as `Future::then` does.
    any,    ///< It runs when one input is ready.
  };
  /// What has been asked of a link: nothing, `State::cancel` or `State::cancel_and_requeue`.
  enum class Cancellation : std::uint8_t { none, cancel, cancel_and_requeue };

  /// Begins to wait. With an executor, the function will run there.
  void start(const Inputs& inputs, Trigger trigger, const Executor& executor);

  /// Runs the link, unless another thread got to it first. `runner` is the waiter that is
  /// lending its thread, if any.
  void run(Waiter* runner) noexcept;
  /// Queues the link for a completion thread.
  void submit() noexcept;

  /// Offers `waiter`'s thread to every link that `target` depends on.
  static void enlist(State& target, const std::shared_ptr<Waiter>& waiter);
  /// Notes, for as long as it lives, that the continuation running on this thread is blocked on a
  /// state. Throws `ErrorCode::deadlock` if that state depends on the continuation in turn.
  class Blocking {
   public:
    explicit Blocking(State& awaited);
    Blocking(const Blocking&) = delete;
    Blocking& operator=(const Blocking&) = delete;
    ~Blocking();

    /// Whether an executor is held up by this thread, or by one that waits for its continuation.
    [[nodiscard]] bool blocks_executor() const noexcept { return blocks_executor_; }
    /// Whether continuations are nested so deeply here that the stack should take no more.
    [[nodiscard]] static bool too_deep() noexcept;

   private:
    // NOLINTBEGIN(modernize-use-default-member-init): their values are private to upstream.cpp
    Continuation* link_;
    bool blocks_executor_;
    // NOLINTEND(modernize-use-default-member-init)
  };

  /// Interrupts every operation and promise that `target` depends on, now or later.
  static void cancel_chain(State& target, Cancellation kind);
  /// Cancels the operations that `target` is waiting for now, and returns them.
  static Inputs cancel_operations(State& target);
  /// The deleter of a link whose value has a destructor, which is a user's code.
  static void destroy(Continuation* link) noexcept;

 protected:
  virtual State& state() noexcept = 0;
  /// Runs the user's code, now that `inputs` are ready. `failure` says why the code must
  /// be skipped instead. `runner`, if any, must be reopened as soon as that code is over.
  virtual void proceed(Inputs inputs, Waiter* runner, std::exception_ptr failure) noexcept = 0;

  // For a link that is running, or has not been started.

  /// Proceeds again once `input` is ready.
  void await(const std::shared_ptr<State>& input, const Executor& executor) noexcept;
  /// The same, only to pass on the outcome of `inner`. A link further down may do so instead.
  void forward(const std::shared_ptr<State>& inner) noexcept;
  [[nodiscard]] bool forwards() const noexcept { return forwarding_; }
  [[nodiscard]] bool is_cancelled();

 private:
  class Ticket;
  enum class Phase : std::uint8_t { subscribing, waiting, runnable, running };

  void notify() noexcept override;
  void subscribe_to(const Inputs& inputs);
  void dispatch_if_ready(std::unique_lock<std::mutex> lock) noexcept;
  void hand_to_executor(bool may_run_inline) noexcept;
  void execute(bool for_executor, Waiter* runner, std::exception_ptr failure) noexcept;
  std::shared_ptr<Continuation> release_sole_forwarder();
  bool is_forwarding();
  std::shared_ptr<Host> present_host();
  static bool depends_on(State& target, const Continuation& link);
  void enlist_one(const std::shared_ptr<Waiter>& waiter, Inputs& upstream);

  std::mutex mutex_;
  Inputs inputs_;
  std::size_t missing_ = 0;
  Trigger trigger_ = Trigger::all;
  Phase phase_ = Phase::subscribing;
  Cancellation cancellation_ = Cancellation::none;
  bool forwarding_ = false;      ///< The function has returned a future.
  State* blocked_on_ = nullptr;  ///< Has a lock of its own, which all links share.
  Executor executor_;
  std::shared_ptr<Waiter> waiter_;
};

/// A link that calls a function once.
class ANTIPHON_API Callback : public Continuation {
 protected:
  /// Runs the function. Stores the value and returns null, or returns a state to take it from.
  virtual std::shared_ptr<State> invoke() = 0;
  /// Takes the value of the state that `invoke` returned, now ready.
  virtual void adopt(State& inner) = 0;
  /// Destroys the function, and with it what it captured.
  virtual void discard() noexcept = 0;

 private:
  void proceed(Inputs inputs, Waiter* runner, std::exception_ptr failure) noexcept final;
};

/// Makes a link whose value is a `T`.
template <class Link, class T, class... Arguments>
std::shared_ptr<Link> make_link(Arguments&&... arguments) {
  if constexpr (std::is_trivially_destructible_v<Stored<T>>) {
    return std::make_shared<Link>(std::forward<Arguments>(arguments)...);
  } else {
    return {new Link(std::forward<Arguments>(arguments)...), &Continuation::destroy};
  }
}

}  // namespace antiphon::detail
