#include <antiphon/coroutine.hpp>
#include <antiphon/device_array.hpp>
#include <antiphon/hooks.hpp>
#include <antiphon/kernels.hpp>
#include <antiphon/when.hpp>

#include "actors/training/bad_alloc.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <numeric>
#include <optional>
#include <vector>

namespace antiphon {
namespace {

struct PostLocalState {
  static constexpr std::uint32_t version = 2;

  void serialize(Archive& archive) {
    archive(average_is_due);
    if (archive.version() >= 2) {
      archive(awaits_update, trained_until);
    } else {
      trained_until = 1;  // Version 1 did not save this. Counting every rank loses no updates.
    }
  }

  std::uint8_t average_is_due = 0;
  std::uint8_t awaits_update = 0;  ///< From a step until its `after_update`.
  /// One more than the number of this rank's last local step, or 0 if that has been averaged.
  std::uint64_t trained_until = 0;
  /// The mean of each parameter. An in-place all-reduce that failed would corrupt the weights.
  std::vector<DeviceArray> means;
  /// The subgroup. It is created once, since on GPUs it needs a communicator.
  std::optional<Group> neighbours;
};

class PostLocalSgdHook final : public CppCommHook<PostLocalState> {
 public:
  explicit PostLocalSgdHook(const hooks::PostLocalSgdOptions& options) noexcept
      : options_(options) {}

  Future<void> run(GradBucket bucket) const override {
    PostLocalState& own = state(bucket);
    if (own.average_is_due != 0) {
      throw Error(
          ErrorCode::invalid_argument, "hooks::post_local_sgd",
          "the weights were not averaged: call `after_update()` after each step of the optimiser");
    }
    Group group = bucket.group();
    own.awaits_update = 1;
    if (bucket.step() < options_.start) {
      own.trained_until = 0;
    } else {
      own.trained_until = bucket.has_data() ? bucket.step() + 1 : own.trained_until;
      own.average_is_due = (bucket.step() - options_.start + 1) % options_.period == 0 ? 1 : 0;
      const std::vector<int> neighbours = neighbours_of(group.rank(), group.size());
      if (neighbours.size() == 1) {
        co_return;
      }
      if (!own.neighbours) {
        own.neighbours = co_await group.subgroup(neighbours);
      }
      group = own.neighbours.value();
    }
    co_await group.all_reduce(bucket.buffer(), ReduceOp::AVG);
  }

  Future<void> after_update(GradBucket bucket) const override {
    PostLocalState& own = state(bucket);
    own.awaits_update = 0;
    return std::exchange(own.average_is_due, 0) == 0
               ? CommHook::after_update(bucket)
               : average_weights(bucket, /*is_training=*/bucket.has_data());
  }

  Future<void> before_broadcast(GradBucket bucket) const override {
    state(bucket).average_is_due = 0;
    return average_weights(bucket, /*is_training=*/false);
  }

  bool has_local_weights(const GradBucket& bucket) const override {
    // Before `after_update`, the optimiser may not have changed the weights yet.
    return state(bucket).trained_until != 0 && state(bucket).awaits_update == 0;
  }

  std::string name() const override {
    return fmt::format("postlocalsgd(start={}, period={}, subgroup={})", options_.start,
                       options_.period, options_.subgroup);
  }

 private:
  /// Gives every rank the mean weights of the ranks that have made local steps since the last
  /// average. A rank that has stopped training is left out if its weights are not finite.
  Future<void> average_weights(GradBucket bucket, bool is_training) const {
    PostLocalState& own = state(bucket);
    const Group& group = bucket.group();
    const std::span parameters = bucket.parameters();
    const bool has_updates =
        own.trained_until != 0 &&
        (is_training || std::ranges::all_of(parameters, kernels::all_finite, &Parameter::weights));
    std::vector<std::uint64_t> progress(static_cast<std::size_t>(group.size()),
                                        has_updates ? own.trained_until : 0);
    co_await group.all_gather(progress);
    const std::vector<int> contributors = contributors_among(progress);
    if (contributors.empty()) {
      own.trained_until = 0;
      co_return;
    }

    const bool contributes = std::ranges::binary_search(contributors, group.rank());
    const ReduceOp mean = contributors.size() == progress.size()
                              ? ReduceOp(ReduceOp::AVG)
                              : ReduceOp::premul_sum(1 / static_cast<double>(contributors.size()));
    own.means.resize(parameters.size());
    std::vector<Future<void>> averaged;
    averaged.reserve(parameters.size());
    for (std::size_t index = 0; const Parameter& parameter : parameters) {
      const Buffer result = own.means[index++].like(parameter.weights);
      if (!contributes) {
        kernels::zero(result);  // A factor of 0 would turn an infinite weight into NaN.
      }
      averaged.push_back(group.all_reduce(result, contributes ? parameter.weights : result, mean));
    }
    const Future<void> all = when_all(std::move(averaged));
    co_await all;
    for (std::size_t index = 0; const Parameter& parameter : parameters) {
      kernels::cast(parameter.weights, own.means[index++].like(parameter.weights));
    }
    own.trained_until = 0;
  }

  /// Returns the ranks to average. `progress` has each rank's `trained_until`. A rank is left out
  /// if a neighbour has trained for longer, since the neighbour has applied that rank's gradients
  /// too.
  [[nodiscard]] std::vector<int> contributors_among(std::span<const std::uint64_t> progress) const {
    const auto size = static_cast<int>(progress.size());
    const auto progress_of = [&](int rank) { return progress[static_cast<std::size_t>(rank)]; };
    std::vector<int> ranks;
    for (int first = 0; first < size; first += options_.subgroup) {
      const std::vector<int> neighbours = neighbours_of(first, size);
      const std::uint64_t furthest = progress_of(std::ranges::max(neighbours, {}, progress_of));
      std::ranges::copy_if(neighbours, std::back_inserter(ranks), [&](int rank) {
        return furthest != 0 && progress_of(rank) == furthest;
      });
    }
    return ranks;
  }

  /// The subgroup of `rank`, in a group of `size`.
  [[nodiscard]] std::vector<int> neighbours_of(int rank, int size) const {
    const int first = rank / options_.subgroup * options_.subgroup;
    std::vector<int> ranks(static_cast<std::size_t>(std::min(options_.subgroup, size - first)));
    std::iota(ranks.begin(), ranks.end(), first);
    return ranks;
  }

  hooks::PostLocalSgdOptions options_;
};

}  // namespace

Hook hooks::post_local_sgd(const PostLocalSgdOptions& options) {
  if (options.period == 0 || options.subgroup < 1) {
    throw Error(ErrorCode::invalid_argument, "hooks::post_local_sgd",
                fmt::format("`period` is {} and `subgroup` is {}; expected at least 1 of each",
                            options.period, options.subgroup));
  }
  return make_hook(PostLocalSgdHook(options));
}

}  // namespace antiphon
