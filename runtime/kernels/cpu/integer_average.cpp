#include "runtime/kernels/cpu/reduce.hpp"
#include "runtime/kernels/portable/formats.hpp"

#include <cstring>

// Plain loops, since Highway has no 128-bit lanes, and no processor divides vectors of integers.

namespace antiphon {
namespace {

template <class T>
T load_at(const std::byte* numbers, std::size_t index) noexcept {
  T value{};
  std::memcpy(&value, numbers + (index * sizeof value), sizeof value);
  return value;
}

template <class T>
void store_at(std::byte* numbers, std::size_t index, T value) noexcept {
  std::memcpy(numbers + (index * sizeof value), &value, sizeof value);
}

template <class Sum, class A, class B>
void add_widened(std::byte* out, const std::byte* a, const std::byte* b, std::size_t count,
                 double /*scale*/) {
  for (std::size_t index = 0; index < count; ++index) {
    store_at<Sum>(out, index, Sum{load_at<A>(a, index)} + Sum{load_at<B>(b, index)});
  }
}

template <class T, class From>
void divide_and_narrow(std::byte* output, const std::byte* from, std::size_t count,
                       double divisor) {
  const portable::DividedBy<portable::WideSum<T>> divide(divisor);
  for (std::size_t index = 0; index < count; ++index) {
    store_at(output, index, static_cast<T>(divide(load_at<From>(from, index))));
  }
}

// A sum must be divided before it is an element again, so every combination gives a partial result.
template <class T, class Sum = portable::WideSum<T>>
constexpr Kernel average_of{
    .sizes = {sizeof(T), sizeof(Sum)},
    .combiners = {nullptr, nullptr, nullptr, nullptr, add_widened<Sum, T, T>,
                  add_widened<Sum, T, Sum>, add_widened<Sum, Sum, T>, add_widened<Sum, Sum, Sum>},
    .combine_and_refill = nullptr,
    .prepare = nullptr,
    .finishers = {divide_and_narrow<T, T>, divide_and_narrow<T, Sum>},
};

}  // namespace

const Kernel& integer_average_kernel(DataType type) {
  const Kernel* kernel = nullptr;
  portable::with_integers(
      type, [&]<class Format>(Format) { kernel = &average_of<typename Format::Stored>; });
  return *kernel;
}

}  // namespace antiphon
