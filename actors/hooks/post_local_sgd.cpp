#include <antiphon/coroutine.hpp>
#include <antiphon/hooks.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <vector>

namespace antiphon {
namespace {

struct PostLocalState {
  void serialize(Archive& archive) { archive(weights_are_due); }

  std::uint8_t weights_are_due = 0;
};

class PostLocalSgdHook final : public CppCommHook<PostLocalState> {
 public:
  explicit PostLocalSgdHook(const hooks::PostLocalSgdOptions& options) noexcept
      : options_(options) {}

  Future<void> run(GradBucket bucket) const override {
    PostLocalState& own = state(bucket);
    if (own.weights_are_due != 0) {
      throw Error(
          ErrorCode::invalid_argument, "hooks::post_local_sgd",
          "the weights were not averaged: call `after_update()` after each step of the optimiser");
    }
    Group among = bucket.group();
    if (bucket.step() >= options_.start) {
      own.weights_are_due = (bucket.step() - options_.start + 1) % options_.period == 0 ? 1 : 0;
      const std::vector<int> neighbours = neighbours_in(among);
      if (neighbours.size() == 1) {
        co_return;
      }
      among = co_await among.subgroup(neighbours);
    }
    co_await among.all_reduce(bucket.buffer(), ReduceOp::AVG);
  }

  Future<void> after_update(GradBucket bucket) const override {
    if (std::exchange(state(bucket).weights_are_due, 0) == 0) {
      co_return;
    }
    int trainers = bucket.has_data() ? 1 : 0;
    co_await bucket.group().all_reduce(trainers);
    const ReduceOp mean = trainers == bucket.group().size()
                              ? ReduceOp(ReduceOp::AVG)
                              : ReduceOp::premul_sum(bucket.has_data() ? 1.0 / trainers : 0.0);
    // One call for each type: gradients of one type may belong to weights of several.
    for (const DataType type : {DataType::f16, DataType::bf16, DataType::f32, DataType::f64}) {
      std::vector<Buffer> weights;
      for (const Parameter& parameter : bucket.parameters()) {
        if (parameter.weights.type() == type) {
          weights.push_back(parameter.weights);
        }
      }
      if (!weights.empty()) {
        co_await bucket.group().all_reduce_coalesced(weights, mean);
      }
    }
  }

  std::string name() const override {
    return fmt::format("postlocalsgd(start={}, period={}, subgroup={})", options_.start,
                       options_.period, options_.subgroup);
  }

 private:
  [[nodiscard]] std::vector<int> neighbours_in(const Group& group) const {
    const int first = group.rank() / options_.subgroup * options_.subgroup;
    std::vector<int> ranks(
        static_cast<std::size_t>(std::min(options_.subgroup, group.size() - first)));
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
  return PostLocalSgdHook(options);
}

}  // namespace antiphon
