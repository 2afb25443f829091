#include "actors/api/call.hpp"

#include "runtime/system/out_of_memory.hpp"

#include <fmt/format.h>

#include <string>

namespace antiphon::detail {
namespace {

/// Is shared by all handles and operations of a group, and tells the rank actor when they have
/// gone.
struct GroupLifetime {
  GroupLifetime(std::shared_ptr<RuntimeState> owner, std::shared_ptr<const Members> list,
                Context name) noexcept
      : runtime(std::move(owner)), members(std::move(list)), context(name) {}
  GroupLifetime(const GroupLifetime&) = delete;
  GroupLifetime& operator=(const GroupLifetime&) = delete;
  ~GroupLifetime() { runtime->post(message::GroupDropped{context}); }

  std::shared_ptr<RuntimeState> runtime;
  std::shared_ptr<const Members> members;
  Context context;
};

}  // namespace

Group Call::child(const Group& parent, std::shared_ptr<const Members> members, Context context) {
  const auto lifetime =
      std::make_shared<GroupLifetime>(parent.runtime_, std::move(members), context);
  Group group = parent;
  group.members_ = {lifetime, lifetime->members.get()};
  group.context_ = group.base_context_ = context;
  group.name_.reset();
  group.key_.reset();
  return group;
}

void Call::abort(const Group& group, std::string_view reason, bool is_routine, bool must_repeat) {
  const std::string target = group.key_ ? fmt::format("key {}", *group.key_) : "the group";
  const int rank = group.rank();
  const Error error = failure(
      ErrorCode::aborted,
      fmt::format("rank {} aborted {}{}{}", rank, target, reason.empty() ? "" : ": ", reason),
      {rank});
  group.runtime_->post(
      message::Abort{group.members_, group.context_, error, is_routine, must_repeat});
}

void Call::end_early(Operation& operation, ErrorCode code, const char* what_happened) {
  auto* const collective = as<CollectiveOperation>(operation);
  if (collective == nullptr) {
    throw failure(code, fmt::format("{} before it began", what_happened));
  }
  const int rank = operation.members->own_display_rank();
  collective->interruption =
      failure(code, fmt::format("it {} at rank {} before it began", what_happened, rank), {rank});
}

void Call::refuse(Operation& operation, const std::shared_ptr<State>& state,
                  const Error& error) noexcept {
  operation.is_finished = true;
  state->settle(operation.succeeds_on(error) ? nullptr : operation.failure_for(error));
  if (auto* const collective = as<CollectiveOperation>(operation)) {
    collective->refusal = error;
    collective->custom_reduction.reset();
    operation.completion.state = state;
    if (!runtime_of(operation).post(message::Post{{}, &operation})) {
      operation.completion.state.reset();
    }
  }
}

void Call::wait_if_captured(const Operation& collective) {
  if (collective.gpu->captured_stream()) {
    collective.state->wait_until(TimePoint::max());
  }
}

void Call::fail_unposted(Operation& operation) noexcept {
  operation.completion.state.reset();
  operation.is_finished = true;
  try {
    operation.state->settle(operation.failure_for(runtime_of(operation).post_error()));
  } catch (const std::bad_alloc&) {
    operation.state->settle(out_of_memory_error());
  }
}

}  // namespace antiphon::detail
