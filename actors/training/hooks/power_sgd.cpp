#include <antiphon/coroutine.hpp>
#include <antiphon/hooks.hpp>

#include "actors/training/hooks/feedback.hpp"
#include "actors/training/hooks/half_transfer.hpp"
#include "actors/training/hooks/slice.hpp"
#include "runtime/kernels/hook_kernels.hpp"
#include "runtime/kernels/processor.hpp"
#include "runtime/system/hash.hpp"

#include <fmt/core.h>

#include <vector>

namespace antiphon {
namespace {

/// Where one gradient lies in its bucket, and its factors among those of the others.
struct Placement {
  std::size_t first = 0;
  std::size_t count = 0;
  std::size_t rows = 0;  ///< 0 if it travels whole, in the place of a P.
  std::size_t first_of_p = 0;
  std::size_t first_of_q = 0;
};

struct PowerSgdState {
  static constexpr std::uint32_t version = 2;

  void serialize(Archive& archive) {
    std::vector<float> saved = loaded_right_factors;
    if (!placements.empty()) {
      saved.resize(right_factors.count());
      read_and_wait(right_factors, bytes_of(Buffer(saved)));
    }
    archive(feedback, archive.is_loading() ? loaded_right_factors : saved);
    if (archive.version() >= 2) {
      archive(left_transfer, right_transfer);
    }
  }

  Feedback feedback;
  std::vector<float> loaded_right_factors;  ///< Until the first step that compresses.
  DeviceArray left_memory;
  DeviceArray right_memory;
  Buffer left_factors;
  Buffer right_factors;  ///< Zeros at first, which are drawn anew like any useless column.
  std::vector<Placement> placements;
  HalfTransfer left_transfer;
  HalfTransfer right_transfer;
};

class PowerSgdHook final : public CppCommHook<PowerSgdState> {
 public:
  explicit PowerSgdHook(const hooks::PowerSgdOptions& options) noexcept : options_(options) {}

  Future<void> run(GradBucket bucket) const override {
    return bucket.step() < options_.start ? hooks::all_reduce()->run(bucket) : compress(bucket);
  }

  void on_overflow(const GradBucket& bucket) const override { state(bucket).feedback.forget(); }

  std::string name() const override {
    return fmt::format("powersgd(rank={}, start={}, seed={})", options_.rank, options_.start,
                       options_.seed);
  }

 private:
  Future<void> compress(GradBucket bucket) const {
    PowerSgdState& own = state(bucket);
    if (own.placements.empty()) {
      lay_out(own, bucket);
    }
    const HookKernels& device = kernels_for(bucket.buffer());
    const Feedback::Floats floats = own.feedback.open(bucket);
    const std::uint64_t step_seed = mix(mix(options_.seed, bucket.index()), bucket.step());
    const auto seed_for = [&](const Placement& placement) {
      return mix(step_seed, placement.first);
    };
    const auto p_of_whole = [&](const Placement& placement) {
      return slice(own.left_factors, placement.first_of_p, placement.count);
    };

    for (const Placement& placement : own.placements) {
      const Buffer gradient = slice(floats.gradient, placement.first, placement.count);
      if (placement.rows == 0) {
        kernels::cast(p_of_whole(placement), gradient, headroom_factor);
      } else {
        const LowRank matrix = matrix_at(placement, own, floats.error);
        kernels::add(matrix.m, gradient, headroom_factor);
        device.find_p(matrix, seed_for(placement));
      }
    }
    co_await average(own.left_factors, own.left_transfer, bucket);

    for (const Placement& placement : own.placements) {
      if (placement.rows > 0) {
        device.find_q(matrix_at(placement, own, floats.error), ~seed_for(placement));
      }
    }
    if (own.right_factors.count() > 0) {
      co_await average(own.right_factors, own.right_transfer, bucket);
    }

    for (const Placement& placement : own.placements) {
      const Buffer result = slice(floats.gradient, placement.first, placement.count);
      if (placement.rows == 0) {
        device.copy(result, p_of_whole(placement));
      } else {
        device.split_off(matrix_at(placement, own, floats.error), result);
      }
    }
    own.feedback.close(bucket.buffer());
  }

  void lay_out(PowerSgdState& own, const GradBucket& bucket) const {
    Placement next;
    for (const Parameter& parameter : bucket.parameters()) {
      next.count = parameter.weights.count();
      const std::size_t rows =
          parameter.shape.size() > 1 && next.count > 0 ? parameter.shape.front() : 1;
      const std::size_t columns = next.count / rows;
      const bool shrinks = options_.rank <= next.count / (2 * (rows + columns));
      next.rows = shrinks ? rows : 0;
      own.placements.push_back(next);
      next.first += next.count;
      next.first_of_p += shrinks ? rows * options_.rank : next.count;
      next.first_of_q += shrinks ? columns * options_.rank : 0;
    }
    own.left_factors = own.left_memory.like(bucket.buffer(), DataType::f32, next.first_of_p);
    own.right_factors = own.right_memory.like(bucket.buffer(), DataType::f32, next.first_of_q);
    if (const auto loaded = std::exchange(own.loaded_right_factors, {});
        loaded.size() == own.right_factors.count()) {
      write_and_wait(own.right_factors, bytes_of(ConstBuffer(loaded)));
    }
  }

  [[nodiscard]] LowRank matrix_at(const Placement& placement, const PowerSgdState& own,
                                  const Buffer& error) const {
    const std::size_t columns = placement.count / placement.rows;
    return {.rows = placement.rows,
            .columns = columns,
            .m = slice(error, placement.first, placement.count),
            .p = slice(own.left_factors, placement.first_of_p, placement.rows * options_.rank),
            .q = slice(own.right_factors, placement.first_of_q, columns * options_.rank)};
  }

  static Future<void> average(const Buffer& factors, HalfTransfer& transfer,
                              const GradBucket& bucket) {
    return transfer.run(factors, bucket.buffer().type(),
                        [group = bucket.group()](const Buffer& sent) {
                          return group.all_reduce(sent, ReduceOp::AVG);
                        });
  }

  hooks::PowerSgdOptions options_;
};

}  // namespace

Hook hooks::power_sgd(const PowerSgdOptions& options) {
  if (options.rank == 0) {
    throw Error(ErrorCode::invalid_argument, "hooks::power_sgd",
                "`rank` is 0; expected at least 1");
  }
  return PowerSgdHook(options);
}

}  // namespace antiphon
