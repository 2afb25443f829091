// The per-element arithmetic of the GPU kernels. It also compiles for the host, where it is tested
// against the same reference as the CPU kernels.
#pragma once

#include "runtime/kernels/half_bits.hpp"

#include <cstddef>
#include <limits>
#include <type_traits>

#ifdef __CUDACC__
#include <cuda_fp16.h>
#endif

namespace antiphon::portable {

template <std::size_t Bytes>
using Unsigned = std::conditional_t<
    Bytes == 1, std::uint8_t,
    std::conditional_t<Bytes == 2, std::uint16_t,
                       std::conditional_t<Bytes == 4, std::uint32_t, std::uint64_t>>>;

template <class T>
ANTIPHON_PORTABLE Unsigned<sizeof(T)> bits_of(T value) {
  return std::bit_cast<Unsigned<sizeof(T)>>(value);
}

/// The magnitude as an integer, which sorts like the magnitude, with NaN above infinity.
template <class T>
ANTIPHON_PORTABLE Unsigned<sizeof(T)> magnitude_bits(T value) {
  using Bits = Unsigned<sizeof(T)>;
  return static_cast<Bits>(bits_of(value) & (std::numeric_limits<Bits>::max() / 2));
}

template <class T>
ANTIPHON_PORTABLE bool is_finite(T value) {
  return magnitude_bits(value) < bits_of(std::numeric_limits<T>::infinity());
}

/// The positive quiet NaN without a payload.
template <class T>
ANTIPHON_PORTABLE T canonical_nan() {
  return std::bit_cast<T>(
      static_cast<Unsigned<sizeof(T)>>(sizeof(T) == 4 ? 0x7FC0'0000 : 0x7FF8'0000'0000'0000));
}

template <class T>
ANTIPHON_PORTABLE bool is_nan(T value) {
  return value != value;  // NOLINT(misc-redundant-expression)
}

// A format has a `Stored` type in memory, and a `Lane` type to compute in. It stores any NaN as
// the canonical one.

template <class T>
struct Plain {
  using Stored = T;
  using Lane = T;

  ANTIPHON_PORTABLE static T load(T stored) { return stored; }
  ANTIPHON_PORTABLE static T store(T value) {
    if constexpr (std::is_floating_point_v<T>) {
      return is_nan(value) ? canonical_nan<T>() : value;
    } else {
      return value;
    }
  }
};

/// Holds the sum of 32,768 integers of the type `T`.
template <class T>
using WideSum = std::conditional_t<sizeof(T) <= 2, std::int32_t,
                                   std::conditional_t<sizeof(T) == 4, std::int64_t, __int128_t>>;

/// An integer that is summed without wrapping.
template <class T>
struct Widened {
  using Stored = T;
  using Lane = WideSum<T>;

  ANTIPHON_PORTABLE static Lane load(T stored) { return Lane{stored}; }
  ANTIPHON_PORTABLE static T store(Lane value) { return static_cast<T>(value); }
};

/// A GPU converts with its own instructions, which round in the same way.
struct F16 {
  using Stored = std::uint16_t;
  using Lane = float;

  ANTIPHON_PORTABLE static float load(Stored stored) {
#ifdef __CUDA_ARCH__
    return __half2float(__ushort_as_half(stored));
#else
    return half_bits::from_f16(stored);
#endif
  }
  ANTIPHON_PORTABLE static Stored store(float value) {
#ifdef __CUDA_ARCH__
    const Stored rounded = __half_as_ushort(__float2half_rn(value));
#else
    const Stored rounded = half_bits::to_f16(value);
#endif
    return is_nan(value) ? Stored{half_bits::f16_nan} : rounded;
  }
};

struct Bf16 {
  using Stored = std::uint16_t;
  using Lane = float;

  ANTIPHON_PORTABLE static float load(Stored stored) { return half_bits::from_bf16(stored); }
  ANTIPHON_PORTABLE static Stored store(float value) { return half_bits::to_bf16(value); }
};

// Integers are added and multiplied as unsigned, which gives the same bits for signed types.

struct Sum {
  template <class T>
  ANTIPHON_PORTABLE T operator()(T a, T b) const {
    return static_cast<T>(a + b);
  }
};

struct Product {
  template <class T>
  ANTIPHON_PORTABLE T operator()(T a, T b) const {
    using Wide = std::common_type_t<T, unsigned>;  // Avoids promotion to a signed int.
    return static_cast<T>(Wide{a} * Wide{b});
  }
};

/// MIN or MAX, which propagates a NaN, and orders -0 before +0.
template <bool Least>
struct Extreme {
  template <class T>
  ANTIPHON_PORTABLE T operator()(T a, T b) const {
    if constexpr (std::is_floating_point_v<T>) {
      if (a == b) {
        return std::bit_cast<T>(Least ? bits_of(a) | bits_of(b) : bits_of(a) & bits_of(b));
      }
      if (is_nan(a) || is_nan(b)) {
        return canonical_nan<T>();
      }
    }
    return (a < b) == Least ? a : b;
  }
};

struct And {
  template <class T>
  ANTIPHON_PORTABLE T operator()(T a, T b) const {
    return a & b;
  }
};

struct Or {
  template <class T>
  ANTIPHON_PORTABLE T operator()(T a, T b) const {
    return a | b;
  }
};

struct Xor {
  template <class T>
  ANTIPHON_PORTABLE T operator()(T a, T b) const {
    return a ^ b;
  }
};

/// Multiplies in the type of the factor, whatever the value's type is.
template <class Lane>
struct Times {
  ANTIPHON_PORTABLE Lane operator()(Lane value) const { return Product()(value, factor); }
  Lane factor;
};

template <class Lane>
struct PlusTimes {
  ANTIPHON_PORTABLE Lane operator()(Lane sum, Lane term) const { return sum + (term * factor); }
  Lane factor;
};

template <class Lane>
struct ScaledSum {
  ANTIPHON_PORTABLE Lane operator()(Lane a, Lane b) const { return (a * a_scale) + (b * b_scale); }
  Lane a_scale;
  Lane b_scale;
};

template <class Lane>
struct DividedBy {
  explicit DividedBy(double by) : divisor(static_cast<Lane>(by)) {}
  ANTIPHON_PORTABLE Lane operator()(Lane sum) const { return static_cast<Lane>(sum / divisor); }
  Lane divisor;
};

}  // namespace antiphon::portable
