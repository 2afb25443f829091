#include <antiphon/coroutine.hpp>
#include <antiphon/hooks.hpp>

#include "actors/training/archive_access.hpp"
#include "actors/training/bad_alloc.hpp"
#include "actors/training/hooks/error_feedback.hpp"
#include "actors/training/hooks/half_exchange.hpp"
#include "actors/training/hooks/slice.hpp"
#include "runtime/kernels/hook_kernels.hpp"
#include "runtime/kernels/processor.hpp"
#include "runtime/system/hash.hpp"

#include <fmt/format.h>

#include <vector>

namespace antiphon {
namespace {

/// The offsets of one gradient in its bucket, and of its factors P and Q among all factors.
struct Placement {
  std::size_t first = 0;
  std::size_t count = 0;
  std::size_t rows = 0;  ///< 0 if the gradient is sent uncompressed, in the place of its P.
  std::size_t first_of_p = 0;
  std::size_t first_of_q = 0;
};

struct PowerSgdState {
  static constexpr std::uint32_t version = 2;

  void serialize(Archive& archive) {
    archive(feedback);
    if (archive.is_loading() || placements.empty()) {
      archive(loaded_right_factors);
    } else {
      detail::ArchiveAccess::save_list(archive, right_factors);
    }
    if (archive.version() >= 2) {
      archive(left_exchange, right_exchange);
    }
  }

  ErrorFeedback feedback;
  /// From a saved state, until the first step that compresses.
  std::vector<float> loaded_right_factors;
  DeviceArray left_memory;
  DeviceArray right_memory;
  Buffer left_factors;
  Buffer right_factors;  ///< Zeros at first, which `find_p` replaces by random columns.
  std::vector<Placement> placements;
  HalfExchange left_exchange;
  HalfExchange right_exchange;
};

class PowerSgdHook final : public CppCommHook<PowerSgdState> {
 public:
  explicit PowerSgdHook(const hooks::PowerSgdOptions& options) noexcept : options_(options) {}

  Future<void> run(GradBucket bucket) const override {
    return bucket.step() < options_.start ? hooks::all_reduce()->run(bucket) : compress(bucket);
  }

  void on_overflow(const GradBucket& bucket) const override { state(bucket).feedback.reset(); }

  void carry_over(const GradBucket& bucket, const GradBucket& previous) const override {
    state(bucket).feedback.take_residual(state(previous).feedback);
  }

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
    const HookKernels& device_kernels = kernels_for(bucket.buffer());
    const ErrorFeedback::Buffers buffers = own.feedback.begin_step(bucket);
    const std::uint64_t step_seed =
        hash_combine(hash_combine(options_.seed, bucket.index()), bucket.step());
    const auto seed_for = [&](const Placement& placement) {
      return hash_combine(step_seed, placement.first);
    };
    const auto uncompressed = [&](const Placement& placement) {
      return slice(own.left_factors, placement.first_of_p, placement.count);
    };

    for (const Placement& placement : own.placements) {
      const Buffer gradient = slice(buffers.gradient, placement.first, placement.count);
      if (placement.rows == 0) {
        kernels::cast(uncompressed(placement), gradient, headroom_factor);
      } else {
        const LowRank matrix = matrix_at(placement, own, buffers.error);
        kernels::add(matrix.m, gradient, headroom_factor);
        device_kernels.find_p(matrix, seed_for(placement));
      }
    }
    co_await average(own.left_factors, own.left_exchange, bucket);

    for (const Placement& placement : own.placements) {
      if (placement.rows > 0) {
        device_kernels.find_q(matrix_at(placement, own, buffers.error), ~seed_for(placement));
      }
    }
    if (own.right_factors.count() > 0) {
      co_await average(own.right_factors, own.right_exchange, bucket);
    }

    for (const Placement& placement : own.placements) {
      const Buffer result = slice(buffers.gradient, placement.first, placement.count);
      if (placement.rows == 0) {
        device_kernels.copy(result, uncompressed(placement));
      } else {
        device_kernels.subtract_approximation(matrix_at(placement, own, buffers.error), result);
      }
    }
    own.feedback.end_step(bucket.buffer());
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

  static Future<void> average(const Buffer& factors, HalfExchange& exchange,
                              const GradBucket& bucket) {
    return exchange.run(factors, bucket.buffer().type(),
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
  return make_hook(PowerSgdHook(options));
}

}  // namespace antiphon
