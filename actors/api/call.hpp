#pragma once

#include <antiphon/group.hpp>

#include "actors/api/arguments.hpp"
#include "actors/api/receives.hpp"
#include "actors/api/runtime_state.hpp"
#include "actors/operation.hpp"

#include <memory>
#include <stop_token>
#include <type_traits>
#include <utility>

namespace antiphon::detail {

/// Turns a call on a group into a message to the rank actor.
class Call {
 public:
  /// `fill` checks the arguments and writes them into the operation. An `Error` that it throws
  /// fails the future. If it marks the operation as answered, the future succeeds at once.
  template <class Kind, class T, class Fill>
  static Future<T> start(const Group& group, const char* name, const CallOptions& options,
                         Fill fill) {
    auto call = std::make_shared<Pending<Kind, T>>(group.runtime_);
    Kind& operation = call->operation;
    operation.name = name;
    address(operation, group);
    operation.timeout = timeout_for(group, options);
    operation.deadline = options.deadline.value_or(TimePoint::max());
    operation.state = call.get();
    operation.shared_state = call;
    bool has_work = true;
    try {
      fill(operation);
      if (options.stop_token.stop_requested()) {
        stop_early(operation, ErrorCode::cancelled, "was cancelled");
      } else if (fails_if_overdue<Kind> && !operation.answered && is_overdue(group, options)) {
        stop_early(operation, ErrorCode::timeout, "timed out");
      }
      if (operation.answered) {
        has_work = false;
        call->settle(nullptr);
      }
    } catch (...) {
      const Error error = Error::from(std::current_exception());
      operation.answered = true;
      operation.errand.reset();
      call->settle(operation.excuses(error) ? nullptr : failure_of(operation, error));
      if constexpr (std::is_same_v<Kind, CollectiveOperation>) {
        operation.refusal = error;  // It still takes its turn, or the next call would.
      } else {
        has_work = false;
      }
    }
    if (has_work) {
      group.runtime_->post(std::shared_ptr<Kind>(call, &operation));
      if (options.stop_token.stop_possible()) {
        call->on_stop.emplace(options.stop_token, Stop{call});
      }
    }
    return Access::make<T>(std::move(call));
  }

  /// The same for a collective, whose flow and variant `fill` may refine.
  template <class T = void, class Fill>
  static Future<T> collective(const Group& group, CollectiveKind kind, Signature::Variant variant,
                              const CallOptions& options, Fill fill) {
    return start<CollectiveOperation, T>(group, name_of(kind, variant), options,
                                         [&](CollectiveOperation& collective) {
                                           collective.signature = {kind, variant};
                                           collective.operands.kind = kind;
                                           collective.is_reproducible = group.is_reproducible_;
                                           fill(collective);
                                           check_one_place(collective);
                                         });
  }

  /// Makes `operation` one of `group`.
  static void address(Operation& operation, const Group& group) noexcept {
    operation.team = group.members_;
    operation.context = group.context_;
    operation.base_context = group.base_context_;
    operation.key = group.key_;
    operation.label = group.name_;
  }

  static const std::shared_ptr<RuntimeState>& engine(const Group& group) noexcept {
    return group.runtime_;
  }

  static Timeout timeout_for(const Group& group, const CallOptions& options) noexcept {
    return options.timeout.value_or(options.deadline ? no_timeout : group.timeout_);
  }

  /// Whether the deadline of a call has passed before the call is made.
  static bool is_overdue(const Group& group, const CallOptions& options) noexcept {
    return timeout_for(group, options).length() <= Duration::zero() ||
           (options.deadline && *options.deadline <= group.runtime_->loop().clock().now());
  }

  /// A new group, with the runtime and the timeout of `parent`.
  static Group child(const Group& parent, std::shared_ptr<const Members> team, Context context) {
    Group group = parent;
    group.members_ = std::move(team);
    group.context_ = group.base_context_ = context;
    group.name_.reset();
    group.key_.reset();
    return group;
  }

 private:
  struct Stop {
    void operator()() const {
      if (const auto pending = state.lock()) {
        pending->cancel();
      }
    }
    std::weak_ptr<State> state;
  };

  /// These send data. An overdue receive may still take a message that is waiting.
  template <class Kind>
  static constexpr bool fails_if_overdue =
      std::is_same_v<Kind, SendOperation> || std::is_same_v<Kind, CollectiveOperation>;

  /// For a call that was cancelled or overdue before it was made.
  static void stop_early(Operation& /*operation*/, ErrorCode code, const std::string& what) {
    throw failure(code, what + " before it began");
  }
  static void stop_early(CollectiveOperation& collective, ErrorCode code, const std::string& what) {
    const int rank = collective.team->alias(collective.team->rank());
    collective.interruption = failure(
        code, "it " + what + " at rank " + std::to_string(rank) + " before it began", {rank});
  }

  /// An operation and its future's state, in one allocation.
  template <class Kind, class T>
  struct Pending final : ValueState<T>, std::enable_shared_from_this<Pending<Kind, T>> {
    explicit Pending(std::shared_ptr<RuntimeState> engine) noexcept
        : ValueState<T>(std::move(engine)) {}

    void interrupt() override {
      runtime_of(operation).cancel(std::shared_ptr<Kind>(this->shared_from_this(), &operation));
    }

    [[nodiscard]] GpuCall* gpu_call() noexcept override { return operation.gpu.get(); }

    [[nodiscard]] bool is_receive() const noexcept override { return Receipt<T>; }

    bool give_back([[maybe_unused]] const Buffer* moved) noexcept override {
      if constexpr (Receipt<T>) {
        // An owned buffer moves only once its status has been taken.
        return this->value() != nullptr && (moved != nullptr || !this->is_taken()) &&
               !std::exchange(operation.given_back, true) &&
               antiphon::give_back(operation, *this->value(), moved);
      }
      return false;
    }

    Kind operation;
    std::optional<std::stop_callback<Stop>> on_stop;
  };
};

}  // namespace antiphon::detail
