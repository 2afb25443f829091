#include <antiphon/coroutine.hpp>
#include <antiphon/sync_state.hpp>

#include "actors/api/membership_calls.hpp"
#include "actors/training/state/copy_state.hpp"

#include <fmt/format.h>

#include <optional>
#include <string>
#include <vector>

namespace antiphon {
namespace {

constexpr const char* sync_state_name = "sync_state";

/// Checks the buffers, and returns what all ranks must have in common.
std::string describe_state(const std::vector<Buffer>& state) {
  std::string description = fmt::format("{} buffers\n", state.size());
  for (std::size_t index = 0; const Buffer& buffer : state) {
    check_buffer("state", buffer);
    description +=
        fmt::format("{}[{}] as buffer {}\n", to_string(buffer.type()), buffer.count(), index++);
  }
  return description;
}

// Each attempt runs on a new group of the survivors, which a failure can abort.
Future<std::uint64_t> run_sync_state(Group group, std::vector<Buffer> state,
                                     std::uint64_t step) try {
  const Executor executor = detail::Call::runtime(group)->executor();
  StateVersion version{.step = step};
  JoinState& joins = detail::Call::runtime(group)->joins();
  const bool is_of_joined_job = !detail::Call::members(group).joined_peers().empty();
  const int size = group.size();
  std::optional<Error> error;
  for (bool is_first = true;; is_first = false) {
    const int earlier_size = group.size();
    group =
        co_await start_shrink(group, ConsensusTopic::sync_state, sync_state_name, {}).via(executor);
    if (!is_first && group.size() == earlier_size) {  // No loss explains the failure.
      throw error.value_or(failure(ErrorCode::aborted, "it has failed on another rank"));
    }
    error.reset();
    version.is_placeholder =
        is_of_joined_job && joins.awaits_state() && version.step == 0 && group.size() < size;
    try {
      const int source = co_await choose_state_source(group, describe_state(state), version);
      co_await copy_state(group, state, source, version);
    } catch (...) {
      if (version.is_rejected) {
        throw;
      }
      error = Error::from(std::current_exception());
    }
    // All ranks find a mismatch or a loss by themselves, and an abort would hide that from them.
    if (error && error->code() != ErrorCode::mismatch && error->code() != ErrorCode::peer_lost) {
      detail::Call::abort(group, error->reason(), /*is_routine=*/true);
    }
    const Decision decision = co_await group.agree(!error);
    if (decision.ok) {
      if (is_of_joined_job) {
        joins.note_state_received();
      }
      co_return version.step;
    }
  }
} catch (...) {
  const Error error = Error::from(std::current_exception());
  throw Error(error.code(), sync_state_name, error.reason(), error.ranks());
}

}  // namespace

Future<std::uint64_t> sync_state(const Group& group, const BufferList& state, std::uint64_t step) {
  return run_sync_state(group, {state.begin(), state.end()}, step);
}

}  // namespace antiphon
