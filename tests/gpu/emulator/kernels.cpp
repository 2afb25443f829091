#include "tests/gpu/emulator/kernels.hpp"

#include "runtime/kernels/portable/kernels.hpp"
#include "tests/gpu/emulator/device.hpp"

#include <algorithm>
#include <numeric>

namespace test::emulator {
namespace {

using antiphon::Stream;

/// A thread block with a single thread.
struct SingleThreadBlock {
  static constexpr std::size_t size = 1;
  static constexpr std::size_t thread = 0;

  static double sum(double own) { return own; }
  static std::uint64_t max(std::uint64_t own) { return own; }

  std::size_t index;
  std::size_t count;
};

class EmulatedPlatform {
 public:
  explicit EmulatedPlatform(antiphon::Gpu& gpu) : device_(EmulatedDevice::at(gpu.device().index)) {}

  template <class Byte>
  Byte* address(Byte* pointer) const {
    return device_.resolve(pointer);
  }

  /// Runs the threads in reverse order, since a kernel must not rely on any order.
  template <class Kernel>
  void launch(Stream stream, Kernel kernel) const {
    push(stream, [kernel] {
      for (std::size_t index = kernel.size(); index-- > 0;) {
        kernel(index);
      }
    });
  }

  template <std::size_t, class Kernel>
  void launch_blocks(Stream stream, std::size_t count, Kernel kernel) const {
    push(stream, [kernel, count] {
      for (SingleThreadBlock block{count, count}; block.index-- > 0;) {
        kernel(block);
      }
    });
  }

  void multiply(Stream stream, const antiphon::MatrixProduct& product) const {
    push(stream, [product] {
      const auto [c, a, b, a_rows, a_columns, b_columns, transposes] = product;
      const std::size_t rows = transposes ? a_columns : a_rows;
      const std::size_t terms = transposes ? a_rows : a_columns;
      for (std::size_t place = 0; place < rows * b_columns; ++place) {
        const std::size_t row = place % rows;
        c[place] = 0;
        for (std::size_t term = 0; term < terms; ++term) {
          c[place] += a[transposes ? (row * a_rows) + term : (term * a_rows) + row] *
                      b[(place / rows * terms) + term];
        }
      }
    });
  }

  void argsort(Stream stream, std::uint32_t* places, const float* values, std::size_t count) const {
    push(stream, [=] {
      std::iota(places, places + count, 0);
      std::ranges::sort(places, places + count, {}, [=](std::uint32_t place) {
        return std::pair(~antiphon::portable::magnitude_bits(values[place]), place);
      });
    });
  }

 private:
  void push(Stream stream, std::function<void()> task) const {
    device_.begin_call("cuLaunchKernel");
    device_.stream(stream.handle).push(std::move(task));
  }

  EmulatedDevice& device_;
};

}  // namespace

std::unique_ptr<antiphon::GpuKernels> make_kernels(antiphon::Gpu& gpu) {
  return std::make_unique<antiphon::portable::Kernels<EmulatedPlatform>>(gpu);
}

}  // namespace test::emulator
