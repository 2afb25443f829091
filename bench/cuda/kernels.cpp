// Times the library's kernels, compared with a copy on the device.

#include "bench/cuda/measure.hpp"
#include "runtime/kernels/gpu_kernels.hpp"

#include <fmt/format.h>

#include <chrono>
#include <limits>

namespace bench::cuda {
namespace {

using namespace antiphon;  // NOLINT(google-build-using-namespace)

class Kernels {
 public:
  Kernels(const GpuContext& context, std::size_t bytes)
      : context_(context),
        kernels_(context.gpu.kernels()),
        count_(std::max(bytes / sizeof(float) / width, std::size_t{1}) * width),
        arrays_{context.allocate(this->bytes()), context.allocate(this->bytes()),
                context.allocate(this->bytes())} {
    for (const Scratch& array : arrays_) {
      kernels_.fill(context.stream, {array.data(), this->bytes()}, 0x3C00'3C01'3C02'3C03);
    }
    copy_speed_ = speed_of(2, [&] { kernels_.copy(floats(0), floats(1)); });
  }

  std::vector<KernelRow> measure() && {
    rows_.push_back({"device copy", copy_speed_, 1});
    measure_reductions();
    measure_hooks();
    return std::move(rows_);
  }

 private:
  /// The width of the matrices. It is a whole number of quantised blocks.
  static constexpr std::size_t width = 4 * QuantisedBlock::size;

  [[nodiscard]] std::size_t bytes() const { return count_ * sizeof(float); }
  [[nodiscard]] Buffer array(std::size_t index, ElementType type, std::size_t count) const {
    return context_.view(arrays_.at(index), count, type);
  }
  [[nodiscard]] Buffer floats(std::size_t index) const {
    return array(index, DataType::f32, count_);
  }

  /// The speed in GB/s of a kernel that reads and writes `arrays` times `bytes`, in the best of a
  /// few batches.
  double speed_of(double arrays, const std::function<void()>& launch) const {
    const int launches = context_.options.seconds > 0 ? 10 : 1;
    double best = std::numeric_limits<double>::infinity();
    for (int batch = 0; batch < (launches + 1) / 2; ++batch) {
      context_.wait();
      const auto start = std::chrono::steady_clock::now();
      for (int index = 0; index < launches; ++index) {
        launch();
      }
      context_.wait();
      best = std::min(
          best, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    }
    return arrays * static_cast<double>(bytes()) * launches / best / 1e9;
  }

  void add(std::string name, double arrays, const std::function<void()>& launch) {
    const double speed = speed_of(arrays, launch);
    rows_.push_back({std::move(name), speed, speed / copy_speed_});
  }

  void measure_reductions() {
    using enum RedOpType;
    for (const DataType type : {DataType::i8, DataType::i16, DataType::i32, DataType::i64,
                                DataType::f16, DataType::bf16, DataType::f32, DataType::f64}) {
      for (const RedOpType op : {SUM, is_floating(type) ? MAX : BXOR}) {
        add(fmt::format("{} of {}", to_string(op), to_string(type)), 3, [&] {
          kernels_.combine(context_.stream, type, op, {arrays_[0].data(), Form::element},
                           {arrays_[1].data(), Form::element}, {arrays_[2].data(), Form::element},
                           bytes() / size_of(type), /*scale=*/1);
        });
      }
    }
  }

  void measure_hooks() {
    add("scale f32", 2, [&] { kernels_.cast(floats(0), floats(0), 1); });
    for (const DataType type : {DataType::f16, DataType::bf16}) {
      const Buffer halves = array(2, type, count_);
      add(fmt::format("f32 to {}", to_string(type)), 1.5,
          [&] { kernels_.cast(halves, floats(1), 1); });
      add(fmt::format("{} to f32", to_string(type)), 1.5,
          [&] { kernels_.cast(floats(0), halves, 1); });
      add(fmt::format("f32 to {}, with feedback", to_string(type)), 3.5,
          [&] { kernels_.round_with_feedback(halves, floats(0), floats(1), 2); });
    }
    const Buffer blocks =
        array(2, ElementType::of<QuantisedBlock>(), count_ / QuantisedBlock::size);
    add("quantise, with feedback", 2.25, [&] { kernels_.quantise(blocks, floats(0)); });
    add("add dequantised", 2.25, [&] { kernels_.add_dequantised(floats(1), blocks, 2); });

    // These two kernels come from CUB and cuBLAS. Their traffic is counted as one read of the
    // gradient.
    const std::size_t kept = count_ / 100;
    const Scratch places = context_.allocate(kept * sizeof(std::uint32_t));
    add("top 1 %", 1, [&] {
      kernels_.select_largest(context_.view(places, kept, DataType::u32),
                              array(0, DataType::f32, kept), floats(1),
                              array(2, DataType::u32, count_));
    });
    if (const std::size_t rows = count_ / width; rows > 2) {
      const LowRank matrix{rows, width, floats(1), array(0, DataType::f32, 2 * rows),
                           array(2, DataType::f32, 2 * width)};
      add("PowerSGD's P = MQ", 1, [&] { kernels_.find_p(matrix, 0); });
    }
  }

  const GpuContext& context_;
  const GpuKernels& kernels_;
  std::size_t count_;
  std::array<Scratch, 3> arrays_;
  double copy_speed_ = 0;
  std::vector<KernelRow> rows_;
};

}  // namespace

std::vector<KernelRow> measure_kernels(const GpuContext& context, std::size_t bytes) {
  return Kernels(context, bytes).measure();
}

}  // namespace bench::cuda
