#include "actors/training/reducer/state_sync.hpp"

#include <antiphon/coroutine.hpp>

#include "actors/training/reducer/layout.hpp"
#include "runtime/system/hash.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <string>
#include <vector>

namespace antiphon {
namespace {

struct RankProgress {
  std::uint64_t steps;
  std::uint64_t trained;
  std::uint64_t length;  ///< The description's length and hash.
  std::uint64_t digest;
};

Future<std::string> broadcast_description(int rank, std::size_t length, Group group,
                                          std::string_view own) {
  std::string text(own);
  text.resize(length);
  co_await group.broadcast(text, rank);
  co_return text;
}

}  // namespace

Future<StateSource> choose_state_source(Group group, std::string_view description, StepCounts own) {
  std::vector<RankProgress> all(
      static_cast<std::size_t>(group.size()),
      {own.steps, own.trained, description.size(), hash_combine(0, description)});
  co_await group.all_gather(all);
  const auto rank_of = [&](auto entry) { return static_cast<int>(entry - all.begin()); };

  const auto different = std::ranges::find_if(
      all, [&](const RankProgress& each) { return each.digest != all.front().digest; });
  if (different != all.end()) {
    const std::string first =
        co_await broadcast_description(0, all.front().length, group, description);
    const std::string other =
        co_await broadcast_description(rank_of(different), different->length, group, description);
    const auto lines = first_difference(first, other);
    throw Error(ErrorCode::mismatch, "GradientReducer",
                fmt::format("rank 0 has {}, but rank {} has {}", lines.first, rank_of(different),
                            lines.second),
                {0, rank_of(different)});
  }
  co_return StateSource{.rank = rank_of(std::ranges::max_element(all, {}, &RankProgress::trained)),
                        .steps = std::ranges::max(all, {}, &RankProgress::steps).steps};
}

// The buffers of one collective must be on one device, so the list is split wherever the device
// changes on any rank.
Future<void> broadcast_state(Group group, BufferList state, int root) {
  std::vector<std::uint8_t> is_last(state.size());
  for (std::size_t index = 0; index < state.size(); ++index) {
    is_last[index] =
        index + 1 == state.size() || state[index].device() != state[index + 1].device() ? 1 : 0;
  }
  co_await group.all_reduce(is_last, ReduceOp::MAX);
  std::vector<Buffer> batch;
  for (std::size_t index = 0; index < state.size(); ++index) {
    batch.push_back(state[index]);
    if (is_last[index] != 0) {
      co_await group.broadcast_coalesced(batch, root);
      batch.clear();
    }
  }
}

}  // namespace antiphon
