#include "actors/training/reducer/muster.hpp"

#include <antiphon/coroutine.hpp>

#include "actors/training/reducer/layout.hpp"
#include "runtime/system/hash.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <string>
#include <vector>

namespace antiphon {
namespace {

struct Attendance {
  std::uint64_t steps;
  std::uint64_t trained;
  std::uint64_t length;  ///< Of the description.
  std::uint64_t digest;
};

Future<std::string> description_at(int rank, std::size_t length, Group group,
                                   std::string_view own) {
  std::string text(own);
  text.resize(length);
  co_await group.broadcast(text, rank);
  co_return text;
}

}  // namespace

Future<StateSource> muster(Group group, std::string_view description, StepCounts own) {
  std::vector<Attendance> all(static_cast<std::size_t>(group.size()),
                              {own.steps, own.trained, description.size(), mix(0, description)});
  co_await group.all_gather(all);
  const auto rank_of = [&](auto place) { return static_cast<int>(place - all.begin()); };

  const auto odd = std::ranges::find_if(
      all, [&](const Attendance& each) { return each.digest != all.front().digest; });
  if (odd != all.end()) {
    const std::string usual = co_await description_at(0, all.front().length, group, description);
    const std::string other =
        co_await description_at(rank_of(odd), odd->length, group, description);
    const auto lines = first_difference(usual, other);
    throw Error(
        ErrorCode::mismatch, "GradientReducer",
        fmt::format("rank 0 has {}, but rank {} has {}", lines.first, rank_of(odd), lines.second),
        {0, rank_of(odd)});
  }
  co_return StateSource{.rank = rank_of(std::ranges::max_element(all, {}, &Attendance::trained)),
                        .steps = std::ranges::max(all, {}, &Attendance::steps).steps};
}

// The buffers of one collective are on one device. A list is cut where any rank's changes device.
Future<void> broadcast_state(Group group, BufferList state, int root) {
  std::vector<std::uint8_t> is_last(state.size());
  for (std::size_t index = 0; index < state.size(); ++index) {
    is_last[index] =
        index + 1 == state.size() || state[index].device() != state[index + 1].device() ? 1 : 0;
  }
  co_await group.all_reduce(is_last, ReduceOp::MAX);
  std::vector<Buffer> run;
  for (std::size_t index = 0; index < state.size(); ++index) {
    run.push_back(state[index]);
    if (is_last[index] != 0) {
      co_await group.broadcast_coalesced(run, root);
      run.clear();
    }
  }
}

}  // namespace antiphon
