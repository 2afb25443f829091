#include "tests/gpu/on_gpu.hpp"
#include "tests/support/hook_formulas.hpp"

#include <cmath>
#include <limits>

namespace test {
namespace {

Shapes shapes() { return {{30, 41}, {0}, {39}, {300, 7}}; }

/// Like `Model`, on a GPU. Its even parameters keep their gradients outside the buckets.
class GpuModel {
 public:
  GpuModel(const Group& group, CudaStream stream, const ReducerOptions& options)
      : stream_(stream),
        reducer_(GradientReducer::create(group, parameters(group.rank()), options).get()) {}

  GradientReducer& reducer() { return reducer_; }
  [[nodiscard]] Buffer first_weights_buffer() const { return weights_.front().buffer(); }
  [[nodiscard]] Floats first_weights() const { return weights_.front().read(); }

  Floats step(const Floats& flat) {
    auto next = flat.begin();
    for (std::size_t index = shapes().size(); index-- > 0;) {
      const auto end = next + static_cast<std::ptrdiff_t>(weights_[index].buffer().count());
      staging_[index].write({std::exchange(next, end), end});
      kernels::cast(reducer_.gradient(index), staging_[index].buffer());
      reducer_.mark_ready(index);
    }
    summary = reducer_.finish_step().get();
    Floats result;
    for (std::size_t index = shapes().size(); index-- > 0;) {
      kernels::cast(staging_[index].buffer(), reducer_.gradient(index));
      std::ranges::copy(staging_[index].read(), std::back_inserter(result));
    }
    return result;
  }

  StepSummary summary;

 private:
  std::vector<Parameter> parameters(int rank) {
    std::vector<Parameter> all;
    for (const auto& shape : shapes()) {
      const Floats initial(shape.front() * (shape.size() > 1 ? shape.back() : 1),
                           static_cast<float>(rank + 1));
      const Buffer gradient = staging_.emplace_back(stream_, initial).buffer();
      all.push_back({"p" + std::to_string(all.size()),
                     weights_.emplace_back(stream_, initial).buffer(), shape,
                     all.size() % 2 == 0 ? std::optional(gradient) : std::nullopt});
    }
    return all;
  }

  CudaStream stream_;
  std::vector<DeviceVector<float>> weights_;
  std::vector<DeviceVector<float>> staging_;
  GradientReducer reducer_;
};

template <class Out, class In>
void check_cast(CudaStream stream) {
  Floats values = noise(1003, 5);
  values[1] = std::numeric_limits<float>::infinity();
  values[2] = 65520;
  values[3] = 1e-42F;
  std::vector<In> input(values.size());
  std::vector<Out> output(values.size());
  kernels::cast(input, values);
  const DeviceVector gpu_input(stream, input);
  const DeviceVector gpu_output(stream, output);
  const auto same_bits = [&] {
    return std::ranges::equal(gpu_output.read_bytes(), std::as_bytes(std::span(output)));
  };
  kernels::cast(output, input, -0.3);
  kernels::cast(gpu_output.buffer(), gpu_input.buffer(), -0.3);
  CHECK(same_bits());
  kernels::add(output, output, 1.7);
  kernels::add(gpu_output.buffer(), gpu_output.buffer(), 1.7);
  CHECK(same_bits() && !kernels::all_finite(gpu_output.buffer()));
  CHECK(!kernels::all_zero(gpu_output.buffer()));
  kernels::zero(gpu_output.buffer());
  CHECK(kernels::all_finite(gpu_output.buffer()) && kernels::all_zero(gpu_output.buffer()));
}

template <class... Types>
void check_casts(CudaStream stream) {
  const auto from = [&]<class In>(In) { (check_cast<Types, In>(stream), ...); };
  (from(Types()), ...);
}

}  // namespace

BOOST_AUTO_TEST_SUITE(gpu_hooks)

BOOST_AUTO_TEST_CASE(have_kernels_that_give_the_same_bits_as_the_host) {
  check_casts<Float16, BFloat16, float, double>(stream_for(0));
}

ON_EVERY_RANK(give_the_same_results_as_on_the_host) {
  auto* const stream = stream_for(rank);
  for (const std::string hook :
       {"allreduce", "f16", "bf16", "int8", "topk(fraction=0.07)", "bf16(int8)", "powersgd(rank=3)",
        "postlocalsgd(start=1, period=2)"}) {
    const ReducerOptions options{.hook = hook, .first_bucket_bytes = 8000};
    Model host(world, shapes(), options);
    GpuModel gpu(world.reproducible(), stream, options);
    CHECK_EQ(gpu.first_weights(), host.weights.front());
    for (int step = 0; step < 4; ++step) {
      Floats gradient = noise(host.count(), (100 * step) + rank);
      gradient[77] = step == 1 && rank == last ? std::nanf("") : 0;
      const Floats expected = host.step(gradient);
      const Floats result = gpu.step(gradient);
      const bool is_right = step == 1                      ? gpu.summary.overflowed
                            : hook.starts_with("powersgd") ? distance(result, expected) < 1e-3
                                                           : result == expected;
      report(is_right, {__FILE__, __LINE__}, hook + " at step " + std::to_string(step));
      when_all(host.reducer.after_update(), gpu.reducer().after_update()).get();
    }
  }
}

ON_EVERY_RANK(follow_the_loss_scale_and_saturate_as_on_the_host) {
  auto* const stream = stream_for(rank);
  for (const auto& [hook, value] : {std::pair{"f16", 65504.0F},
                                    {"f16(topk(fraction=0.3))", 65504.0F},
                                    {"f16(powersgd)", 65504.0F},
                                    {"int8", std::numeric_limits<float>::lowest()},
                                    {"topk(fraction=0.3)", std::numeric_limits<float>::lowest()}}) {
    Model host(world, shapes(), {.hook = hook});
    GpuModel gpu(world.reproducible(), stream, {.hook = hook});
    for (const float scale : {1.0F, 1.0F, 0.5F, 1.0F}) {
      host.reducer.set_loss_scale(scale);
      gpu.reducer().set_loss_scale(scale);
      const Floats gradient(host.count(), value * scale);
      const Floats expected = host.step(gradient);
      const double tolerance = std::string_view(hook) == "f16(powersgd)" ? 2e-3 : 0;
      report(distance(gpu.step(gradient), expected) <= tolerance && !gpu.summary.overflowed,
             {__FILE__, __LINE__}, hook);
    }
  }
}

ON_EVERY_RANK(save_local_weights_and_average_them_at_a_join) {
  auto* const stream = stream_for(rank);
  GpuModel original(world, stream, {.hook = "postlocalsgd"});
  original.step(Floats(Model(world, shapes()).count()));
  kernels::scale(original.first_weights_buffer(), (2 * rank) + 1);
  original.reducer().after_update().get();
  GpuModel resumed(world.reproducible(), stream, {.hook = "postlocalsgd"});
  resumed.reducer().load_state(original.reducer().save_state());
  CHECK_EQ(resumed.first_weights(), original.first_weights());
  resumed.reducer().join().get();
  CHECK_EQ(resumed.first_weights().back(), static_cast<float>(size));
}

ON_EVERY_RANK(average_through_nccl, .ranks = 2) {
  auto* const stream = stream_for(rank);
  for (const char* hook : {"allreduce", "f16", "int8", "topk(fraction=0.5)", "powersgd"}) {
    Model host(world, shapes(), {.hook = hook});
    GpuModel gpu(world, stream, {.hook = hook});
    const std::uint64_t launches = runtime.counters().nccl_operations;
    const Floats gradient = noise(host.count(), rank);
    report(distance(gpu.step(gradient), host.step(gradient)) < 2e-3, {__FILE__, __LINE__}, hook);
    CHECK_EQ(runtime.counters().nccl_operations > launches, has_nccl_for(size));
  }
}

ON_EVERY_RANK(have_a_state_that_moves_between_the_host_and_a_gpu) {
  auto* const stream = stream_for(rank);
  for (const char* hook : {"int8", "topk(fraction=0.1)", "f16"}) {
    Model host(world, shapes(), {.hook = hook});
    GpuModel gpu(world.reproducible(), stream, {.hook = hook});
    const Floats gradient = noise(host.count(), rank);
    host.step(gradient);
    gpu.reducer().load_state(host.reducer.save_state());
    CHECK(gpu.step(gradient) == host.step(gradient));
    CHECK(gpu.reducer().save_state() == host.reducer.save_state());
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace test
