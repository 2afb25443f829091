#pragma once

#include <antiphon/group.hpp>

#include "actors/api/arguments.hpp"
#include "actors/api/receives.hpp"
#include "actors/api/runtime_state.hpp"

#include <exception>
#include <memory>
#include <optional>
#include <stop_token>
#include <string_view>
#include <type_traits>
#include <utility>

namespace antiphon::detail {

/// Turns a call on a group into an operation, and posts it to the rank actor.
class Call {
 public:
  /// `fill` checks the arguments and writes them into the operation. An `Error` that it throws
  /// fails the future. If it sets `is_finished`, the future succeeds at once.
  template <class Kind, class T, class Fill>
  [[gnu::hot, gnu::flatten]] static Future<T> start(const Group& group, const char* name,
                                                    const CallOptions& options, Fill fill) {
    auto allocated = std::make_shared<OperationState<Kind, T>>(group.runtime_);
    Kind& operation = allocated->operation;
    auto& on_stop = allocated->on_stop;
    std::shared_ptr<State> state = std::move(allocated);
    operation.name = name;
    set_group(operation, group);
    operation.timeout = timeout_for(group, options);
    operation.deadline = options.deadline.value_or(TimePoint::max());
    operation.state = state.get();

    bool must_post = false;
    try {
      fill(operation);
      if (options.stop_token.stop_requested()) {
        end_early(operation, ErrorCode::cancelled, "was cancelled");
      } else if (fails_if_overdue<Kind> && !operation.is_finished && is_overdue(group, options)) {
        end_early(operation, ErrorCode::timeout, "timed out");
      }
      must_post = !operation.is_finished;
      if (!must_post) {
        state->settle(nullptr);
      }
    } catch (...) {
      refuse(operation, state, Error::from(std::current_exception()));
    }

    if (must_post) {
      if (!group.runtime_->post_operation(operation, state)) [[unlikely]] {
        fail_unposted(operation);
      } else if (options.stop_token.stop_possible()) {
        on_stop.emplace(options.stop_token, CancelOnStop{state});
      }
      if constexpr (std::is_same_v<Kind, CollectiveOperation>) {
        if (operation.gpu) [[unlikely]] {
          wait_if_captured(operation);
        }
      }
      if constexpr (!std::is_same_v<Kind, SendOperation>) {
        group.runtime_->loop().waiters().note_call_returned(state->ready());
      }
    }
    return Access::make<T>(std::static_pointer_cast<ValueState<T>>(std::move(state)));
  }

  /// `start` for a collective. `fill` may change its kind and variant.
  template <class T = void, class Fill>
  static Future<T> collective(const Group& group, CollectiveKind kind, Signature::Variant variant,
                              const CallOptions& options, Fill fill) {
    return start<CollectiveOperation, T>(group, name_of(kind, variant), options,
                                         [&](CollectiveOperation& collective) {
                                           collective.signature = {kind, variant};
                                           collective.operands.kind = kind;
                                           collective.is_reproducible = group.is_reproducible_;
                                           fill(collective);
                                           check_one_device(collective);
                                         });
  }

  static void set_group(Operation& operation, const Group& group) noexcept {
    operation.members = group.members_;
    operation.context = group.context_;
    operation.base_context = group.base_context_;
    operation.key = group.key_;
    operation.label = group.name_;
  }

  static const std::shared_ptr<RuntimeState>& runtime(const Group& group) noexcept {
    return group.runtime_;
  }

  static const Members& members(const Group& group) noexcept { return *group.members_; }

  static Timeout timeout_for(const Group& group, const CallOptions& options) noexcept {
    return options.timeout.value_or(options.deadline ? no_timeout : group.timeout_);
  }

  /// A new group, with the runtime and the timeout of `parent`. The rank actor is told when its
  /// last handle and operation have gone.
  static Group child(const Group& parent, std::shared_ptr<const Members> members, Context context);

  /// `Group::abort`. With `is_routine`, the ranks do not log it as a warning. `must_repeat` is as
  /// in `message::Abort`.
  static void abort(const Group& group, std::string_view reason, bool is_routine,
                    bool must_repeat = false);

 private:
  struct CancelOnStop {
    void operator()() const {
      if (const auto pending = state.lock()) {
        State::cancel(pending);
      }
    }
    std::weak_ptr<State> state;
  };

  /// An operation and its future's state, in one allocation.
  template <class Kind, class T>
  struct OperationState final : ValueState<T> {
    explicit OperationState(const std::shared_ptr<RuntimeState>& runtime) noexcept
        : ValueState<T>(runtime) {}

    void interrupt(const std::shared_ptr<State>& self) override {
      runtime_of(operation).cancel({self, &operation});
    }

    [[nodiscard]] GpuCall* gpu_call() noexcept override { return operation.gpu.get(); }
    static constexpr bool takes_message =
        std::is_same_v<Kind, ReceiveOperation> && ReceivedValue<T>;
    [[nodiscard]] bool is_receive() const noexcept override { return takes_message; }

    bool requeue_message([[maybe_unused]] const Buffer* moved) noexcept override {
      if constexpr (takes_message) {
        // An owned buffer moves only once its status has been taken.
        return this->value() != nullptr && (moved != nullptr || !this->is_taken()) &&
               !std::exchange(operation.is_requeued, true) &&
               requeue(operation, *this->value(), moved);
      }
      return false;
    }

    Kind operation;
    std::optional<std::stop_callback<CancelOnStop>> on_stop;
  };

  /// These send data. An overdue receive may still take a message that is waiting.
  template <class Kind>
  static constexpr bool fails_if_overdue =
      Kind::own_kind == OperationKind::send || Kind::own_kind == OperationKind::collective ||
      Kind::own_kind == OperationKind::call;

  static bool is_overdue(const Group& group, const CallOptions& options) noexcept {
    return timeout_for(group, options).length() <= Duration::zero() ||
           (options.deadline && *options.deadline <= group.runtime_->loop().clock().now());
  }

  /// For a call that was cancelled or overdue before it was made. It throws, unless the operation
  /// is a collective, which must tell the other ranks.
  [[gnu::cold, gnu::noinline]] static void end_early(Operation& operation, ErrorCode code,
                                                     const char* what_happened);
  /// Fails the future. A collective still takes its place in its queue, to tell the other ranks.
  [[gnu::cold, gnu::noinline]] static void refuse(Operation& operation,
                                                  const std::shared_ptr<State>& state,
                                                  const Error& error) noexcept;
  /// Blocks until a captured collective is in the graph, since the program may then end the
  /// capture.
  [[gnu::noinline]] static void wait_if_captured(const Operation& collective);
  [[gnu::cold, gnu::noinline]] static void fail_unposted(Operation& operation) noexcept;
};

}  // namespace antiphon::detail
