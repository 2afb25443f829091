#include "tests/support/reference.hpp"

#include <fmt/format.h>

#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

namespace test {
namespace {

using antiphon::DataType;
using antiphon::RedOpType;

/// Calls `function` with a zero of the type of `type`'s real numbers.
template <class Function>
auto with_type(DataType type, Function function) {
  switch (type) {
    case DataType::boolean: return function(bool{});
    case DataType::i8: return function(std::int8_t{});
    case DataType::i16: return function(std::int16_t{});
    case DataType::i32: return function(std::int32_t{});
    case DataType::i64: return function(std::int64_t{});
    case DataType::u8: return function(std::uint8_t{});
    case DataType::u16: return function(std::uint16_t{});
    case DataType::u32: return function(std::uint32_t{});
    case DataType::u64: return function(std::uint64_t{});
    case DataType::f16: return function(antiphon::Float16{});
    case DataType::bf16: return function(antiphon::BFloat16{});
    case DataType::f32:
    case DataType::c64: return function(float{});
    default: return function(double{});
  }
}

bool combine(RedOpType op, bool a, bool b) {
  switch (op) {
    case RedOpType::SUM:
    case RedOpType::MAX:
    case RedOpType::BOR: return a || b;
    case RedOpType::BXOR: return a != b;
    default: return a && b;
  }
}

template <std::integral T>
T combine(RedOpType op, T a, T b) {
  const auto x = std::uint64_t{static_cast<std::make_unsigned_t<T>>(a)};
  const auto y = std::uint64_t{static_cast<std::make_unsigned_t<T>>(b)};
  switch (op) {
    case RedOpType::PRODUCT: return static_cast<T>(x * y);
    case RedOpType::MIN: return std::min(a, b);
    case RedOpType::MAX: return std::max(a, b);
    case RedOpType::BAND: return static_cast<T>(x & y);
    case RedOpType::BOR: return static_cast<T>(x | y);
    case RedOpType::BXOR: return static_cast<T>(x ^ y);
    case RedOpType::CUSTOM: return static_cast<T>((x * 3) + (y * y) + (y >> 7U) + 1);
    default: return static_cast<T>(x + y);
  }
}

template <std::floating_point T>
T combine(RedOpType op, T a, T b) {
  if (std::isnan(a) || std::isnan(b)) {
    return std::numeric_limits<T>::quiet_NaN();
  }
  const bool a_is_less = a < b || (a == b && std::signbit(a));
  switch (op) {
    case RedOpType::PRODUCT: return a * b;
    case RedOpType::MIN: return a_is_less ? a : b;
    case RedOpType::MAX: return a_is_less ? b : a;
    default: return a + b;
  }
}

template <std::integral T>
T exact_average(const std::vector<Data>& inputs, std::size_t offset) {
  __int128_t sum = 0;
  for (const Data& input : inputs) {
    T element{};
    std::memcpy(&element, &input[offset], sizeof element);
    sum += element;
  }
  return static_cast<T>(sum / std::ssize(inputs));
}

/// An average of floating-point numbers sums the inputs divided by `headroom`.
template <class T>
T reduce_number(Reduction reduction, const std::vector<Data>& inputs, std::size_t offset,
                unsigned headroom) {
  if constexpr (std::integral<T>) {
    if (reduction.op == RedOpType::AVG) {
      return exact_average<T>(inputs, offset);
    }
  }
  using Sum = std::conditional_t<std::is_arithmetic_v<T>, T, float>;
  thread_local std::vector<Sum>
      level;  // Allocating for each number would dominate the tests' time.
  level.clear();
  for (int rank = 0; const Data& input : inputs) {
    T element{};
    std::memcpy(&element, &input[offset], sizeof element);
    Sum value = element;
    if (const double factor = factor_of(rank++, reduction.type);
        reduction.op == RedOpType::PREMUL_SUM) {
      const auto typed = std::integral<Sum> ? static_cast<Sum>(static_cast<int>(factor))
                                            : static_cast<Sum>(factor);
      value = combine(RedOpType::PRODUCT, value, typed);
    }
    if constexpr (std::floating_point<Sum>) {
      value /= static_cast<Sum>(reduction.op == RedOpType::AVG ? headroom : 1);
    }
    level.push_back(value);
  }
  for (std::size_t count = level.size(); count > 1; count = (count + 1) / 2) {
    for (std::size_t left = 0; left < count; left += 2) {
      level[left / 2] = left + 1 < count
                            ? combine(reduction.op, Sum(level[left]), Sum(level[left + 1]))
                            : Sum(level[left]);
    }
  }
  Sum total = level.front();
  if constexpr (std::floating_point<Sum>) {
    if (reduction.op == RedOpType::AVG) {
      total /= static_cast<Sum>(inputs.size()) / static_cast<Sum>(headroom);
    }
    total = std::isnan(total) ? std::numeric_limits<Sum>::quiet_NaN() : total;
  }
  return T(total);
}

template <class T>
T random_number(std::mt19937_64& random) {
  const std::uint64_t bits = random();
  T number{};
  if constexpr (std::same_as<T, bool>) {
    number = bits % 2 == 0;
  } else if (std::integral<T> || random() % 16 == 0) {
    std::memcpy(static_cast<void*>(&number), &bits, sizeof number);
  } else if constexpr (!std::integral<T>) {
    using Real = std::conditional_t<std::same_as<T, double>, double, float>;
    using Limits = std::numeric_limits<Real>;
    const std::array<Real, 8> special{0,
                                      0,
                                      Limits::denorm_min(),
                                      0x1p-24,
                                      65504,
                                      Limits::max(),
                                      Limits::infinity(),
                                      Limits::quiet_NaN()};
    const Real magnitude = bits % 32 == 0
                               ? special[random() % special.size()]
                               : static_cast<Real>(random() >> 11U) * Real(0x1p-51);  // Up to 4.
    number = T(random() % 2 == 0 ? magnitude : -magnitude);
  }
  return number;
}

bool is_integer(DataType type) { return type >= DataType::i8 && type <= DataType::u64; }

}  // namespace

std::vector<Reduction> all_reductions() {
  using enum RedOpType;
  std::vector<Reduction> reductions;
  for (auto type = DataType::boolean; type <= DataType::c128;
       type = static_cast<DataType>(static_cast<int>(type) + 1)) {
    std::vector ops{SUM};
    if (type != DataType::boolean) {
      ops.insert(ops.end(), {AVG, PREMUL_SUM});
    }
    if (type < DataType::c64) {
      ops.insert(ops.end(), {PRODUCT, MIN, MAX});
    }
    if (type < DataType::f16) {
      ops.insert(ops.end(), {BAND, BOR, BXOR});
    }
    for (const RedOpType op : ops) {
      reductions.push_back({type, op});
    }
  }
  return reductions;
}

Data random_data(DataType type, std::size_t count, std::mt19937_64& random) {
  return with_type(type, [&]<class T>(T) {
    Data data(count * size_of(type));
    for (std::size_t offset = 0; offset < data.size(); offset += sizeof(T)) {
      const T number = random_number<T>(random);
      std::memcpy(&data[offset], &number, sizeof number);
    }
    return data;
  });
}

double factor_of(int rank, DataType type) {
  return is_integer(type) ? 3 - (2 * rank) : 0.3 - (0.7 * rank);
}

antiphon::ReduceOp op_of(int rank, Reduction reduction) {
  if (reduction.op == RedOpType::CUSTOM) {
    return antiphon::ReduceOp::custom<std::uint32_t>(
        [](std::uint32_t a, std::uint32_t b) { return combine(RedOpType::CUSTOM, a, b); });
  }
  return reduction.op == RedOpType::PREMUL_SUM
             ? antiphon::ReduceOp::premul_sum(factor_of(rank, reduction.type))
             : reduction.op;
}

Data reduce(Reduction reduction, const std::vector<Data>& inputs, int group_size) {
  const auto ranks =
      std::max(static_cast<unsigned>(inputs.size()), static_cast<unsigned>(group_size));
  const unsigned headroom = inputs.size() > 1 ? std::bit_ceil(ranks) : 1;
  return with_type(reduction.type, [&]<class T>(T) {
    Data result(inputs.front().size());
    for (std::size_t offset = 0; offset < result.size(); offset += sizeof(T)) {
      const T number = reduce_number<T>(reduction, inputs, offset, headroom);
      std::memcpy(&result[offset], &number, sizeof number);
    }
    return result;
  });
}

Data identity(Reduction reduction, std::size_t count) {
  return with_type(reduction.type, [&]<class T>(T) {
    using Wide = std::conditional_t<std::is_arithmetic_v<T>, T, float>;
    using Limits = std::numeric_limits<Wide>;
    Wide value{};
    switch (reduction.op) {
      case RedOpType::PRODUCT: value = Wide(1); break;
      case RedOpType::MIN: value = Limits::has_infinity ? Limits::infinity() : Limits::max(); break;
      case RedOpType::MAX:
        value = Limits::has_infinity ? Wide(-Limits::infinity()) : Limits::min();
        break;
      case RedOpType::BAND: value = Wide(-1); break;
      default: break;
    }
    const T number(value);
    Data data(count * size_of(reduction.type));
    for (std::size_t offset = 0; offset < data.size(); offset += sizeof(T)) {
      std::memcpy(&data[offset], &number, sizeof number);
    }
    return data;
  });
}

std::string describe(Reduction reduction, std::size_t count) {
  return fmt::format("{} of {}[{}]", to_string(reduction.op), to_string(reduction.type), count);
}

}  // namespace test
