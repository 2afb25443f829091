#include "bench/cuda/measure.hpp"

#include "bench/buffers.hpp"

#include <algorithm>
#include <chrono>

namespace bench::cuda {
namespace {

using antiphon::DataType;
using Clock = std::chrono::steady_clock;

constexpr int calls_in_a_queue = 20;

nccl::Type nccl_type_of(DataType type) {
  switch (type) {
    case DataType::f16: return nccl::Type::f16;
    case DataType::bf16: return nccl::Type::bf16;
    case DataType::f64: return nccl::Type::f64;
    case DataType::i32: return nccl::Type::i32;
    default: return nccl::Type::f32;
  }
}

/// An operation at one size, with its buffers.
class Measurement {
 public:
  /// Makes `calls` calls, and waits until their data is ready.
  using Perform = std::function<void(const Call&, int calls)>;

  Measurement(const GpuContext& context, const Operation& operation, std::size_t bytes)
      : context_(context),
        operation_(operation),
        type_(types().at(context.options.type)),
        inputs_(operation.has_input_blocks ? context.world.size() : 1),
        outputs_(operation.has_output_blocks ? context.world.size() : 1),
        blocks_(static_cast<std::size_t>(std::max(inputs_, outputs_))),
        count_(((bytes / size_of(type_)) + blocks_ - 1) / blocks_),
        input_(context.allocate(this->bytes())),
        output_(context.allocate(this->bytes())),
        host_(context.gpu, this->bytes()),
        call_{context.view(output_, count_ * static_cast<std::size_t>(outputs_), type_),
              context.view(input_, count_ * static_cast<std::size_t>(inputs_), type_),
              count_,
              nccl_type_of(type_),
              context.world.rank(),
              context.world.size()} {}

  [[nodiscard]] std::size_t bytes() const { return blocks_ * count_ * size_of(type_); }

  /// Appends samples to `times`, each the mean over `calls` calls. Returns whether the result was
  /// right.
  bool run_round(const Perform& perform, int calls, double seconds, std::vector<double>& times) {
    write_input();
    time(perform, calls);
    const double once = context_.world.broadcast(time(perform, calls) * calls / 1e6, 0).get();
    for (auto left = static_cast<int>(std::clamp(seconds / once, 1.0, 2000.0)); left > 0; --left) {
      times.push_back(time(perform, calls));
    }
    return is_output_right();
  }

 private:
  double time(const Perform& perform, int calls) {
    context_.world.barrier().get();
    const auto start = Clock::now();
    perform(call_, calls);
    return std::chrono::duration<double, std::micro>(Clock::now() - start).count() / calls;
  }

  [[nodiscard]] std::span<std::byte> block_at(int block) const {
    const std::size_t length = count_ * size_of(type_);
    return host_.bytes().subspan(static_cast<std::size_t>(block) * length, length);
  }

  void write_input() {
    ++phase_;
    for (int block = 0; block < inputs_; ++block) {
      Pattern(type_, [&](std::size_t at) {
        return small_value(call_.rank, block, at);
      }).write(block_at(block), phase_);
    }
    context_.gpu.copy(context_.stream, input_.data(), host_.bytes());
    context_.wait();
  }

  bool is_output_right() {
    context_.gpu.copy(context_.stream, host_.bytes().data(), {output_.data(), bytes()});
    context_.wait();
    bool is_right = true;
    for (int block = 0;
         block < outputs_ && operation_.expected(call_, 0, 0) != Operation::unspecified; ++block) {
      const Pattern expected(type_,
                             [&](std::size_t at) { return operation_.expected(call_, block, at); });
      is_right = is_right && expected.matches(block_at(block), phase_);
    }
    return is_right;
  }

  const GpuContext& context_;
  const Operation& operation_;
  DataType type_;
  int inputs_;
  int outputs_;
  std::size_t blocks_;
  std::size_t count_;
  antiphon::Scratch input_;
  antiphon::Scratch output_;
  antiphon::Pinned host_;
  Call call_;
  std::size_t phase_ = 0;
};

/// The median, over samples, of the slowest rank's time.
double median_of(std::vector<double>& times, const antiphon::Group& world) {
  world.all_reduce(times, antiphon::ReduceOp::MAX).get();
  std::ranges::sort(times);
  return times[times.size() / 2];
}

}  // namespace

Row measure(const GpuContext& context, const Operation& operation, std::size_t bytes,
            const PlainNccl* plain) {
  struct Implementation {
    Measurement::Perform perform;
    std::vector<double> alone{};   // NOLINT(readability-redundant-member-init)
    std::vector<double> queued{};  // NOLINT(readability-redundant-member-init)
  };
  std::vector<Implementation> implementations{{[&](const Call& call, int calls) {
    std::vector<antiphon::Future<void>> futures(static_cast<std::size_t>(calls));
    std::ranges::generate(futures, [&] { return operation.antiphon(call, context.world); });
    std::ranges::for_each(futures, [](auto& future) { future.get(); });
  }}};
  if (plain != nullptr) {
    implementations.push_back({[&](const Call& call, int calls) {
      for (; calls > 0; --calls) {
        operation.plain(call, *plain);
      }
      context.wait();
    }});
  }

  // The implementations take turns, so that a burst of noise does not affect only one of them.
  const int rounds = context.options.seconds > 0 ? 5 : 1;
  const double seconds = context.options.seconds / rounds / 2;
  Measurement measurement(context, operation, bytes);
  long wrong = 0;
  for (int round = 0; round < rounds; ++round) {
    for (auto& [perform, alone, queued] : implementations) {
      wrong += measurement.run_round(perform, 1, seconds, alone) ? 0 : 1;
      wrong += measurement.run_round(perform, calls_in_a_queue, seconds, queued) ? 0 : 1;
    }
  }
  const auto times_of = [&](Implementation& each) {
    return Times{median_of(each.alone, context.world), median_of(each.queued, context.world)};
  };
  return {measurement.bytes(), times_of(implementations.front()),
          plain != nullptr ? std::optional(times_of(implementations.back())) : std::nullopt,
          context.world.all_reduce(long{wrong}).get()};
}

}  // namespace bench::cuda
