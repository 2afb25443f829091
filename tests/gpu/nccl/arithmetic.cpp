#include "tests/gpu/nccl/arithmetic.hpp"

#include <antiphon/half.hpp>

#include "tests/gpu/emulator/violation.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace test::fake_nccl {
namespace {

template <class Visit>
auto with_type(Type type, Visit visit) {
  switch (type) {
    case Type::i8: return visit(std::int8_t{});
    case Type::u8: return visit(std::uint8_t{});
    case Type::i32: return visit(std::int32_t{});
    case Type::u32: return visit(std::uint32_t{});
    case Type::i64: return visit(std::int64_t{});
    case Type::u64: return visit(std::uint64_t{});
    case Type::f16: return visit(antiphon::Float16{});
    case Type::bf16: return visit(antiphon::BFloat16{});
    case Type::f32: return visit(float{});
    default: emulator::require(type == Type::f64, "NCCL has no such type"); return visit(double{});
  }
}

template <class T>
T load(const std::byte* place) {
  T value{};
  std::memcpy(&value, place, sizeof value);
  return value;
}

template <class T>
void store(std::byte* place, T value) {
  std::memcpy(place, &value, sizeof value);
}

template <class T>
T combine(Op op, T a, T b) {
  if constexpr (std::integral<T>) {
    const auto x = std::uint64_t{static_cast<std::make_unsigned_t<T>>(a)};
    const auto y = std::uint64_t{static_cast<std::make_unsigned_t<T>>(b)};
    return op == Op::min   ? std::min(a, b)
           : op == Op::max ? std::max(a, b)
                           : static_cast<T>(op == Op::product ? x * y : x + y);
  } else {
    return T(op == Op::min       ? std::fmin(+a, +b)
             : op == Op::max     ? std::fmax(+a, +b)
             : op == Op::product ? a * b
                                 : a + b);
  }
}

}  // namespace

std::size_t size_of(Type type) {
  return with_type(type, [](auto zero) { return sizeof zero; });
}

void prepare(Data& input, Type type, Op op, const std::byte* factor, int ranks) {
  with_type(type, [&]<class T>(T) {
    if (factor == nullptr && (op != Op::average || std::integral<T>)) {
      return;
    }
    using Real = std::conditional_t<std::same_as<T, double>, double, float>;
    const T scale = factor != nullptr ? load<T>(factor) : T(1 / static_cast<Real>(ranks));
    for (std::size_t offset = 0; offset < input.size(); offset += sizeof(T)) {
      store(&input[offset], combine(Op::product, load<T>(&input[offset]), scale));
    }
  });
}

void reduce(std::byte* output, std::span<const std::span<const std::byte>> inputs, Type type,
            Op op) {
  with_type(type, [&]<class T>(T) {
    for (std::size_t offset = 0; offset < inputs.front().size(); offset += sizeof(T)) {
      T total = load<T>(&inputs.back()[offset]);
      for (const auto input : inputs.first(inputs.size() - 1)) {
        total = combine(op, total, load<T>(&input[offset]));
      }
      if constexpr (std::integral<T>) {
        total = op == Op::average ? static_cast<T>(total / static_cast<T>(inputs.size())) : total;
      }
      store(output + offset, total);
    }
  });
}

}  // namespace test::fake_nccl
