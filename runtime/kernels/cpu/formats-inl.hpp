// Vector loads and stores for each element type. Compiled once for each Highway target.

#if defined(ANTIPHON_FORMATS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef ANTIPHON_FORMATS_INL
#undef ANTIPHON_FORMATS_INL
#else
#define ANTIPHON_FORMATS_INL
#endif

#include "runtime/kernels/portable/formats.hpp"

#include <hwy/highway.h>

#include <cstdint>
#include <type_traits>

HWY_BEFORE_NAMESPACE();
namespace antiphon::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class D>
HWY_INLINE bool has_nan(D d, hn::Vec<D> v) {
  return std::is_floating_point_v<hn::TFromD<D>> && !hn::AllTrue(d, hn::Eq(v, v));
}

/// Returns `v` with each NaN replaced by the canonical NaN: positive, quiet and without a payload.
template <class D>
HWY_INLINE hn::Vec<D> canonical(D d, hn::Vec<D> v) {
  if constexpr (std::is_floating_point_v<hn::TFromD<D>>) {
    const hn::RebindToUnsigned<D> du;
    using Bits = hn::TFromD<decltype(du)>;
    constexpr auto nan = static_cast<Bits>(sizeof(Bits) == 4 ? 0x7FC0'0000 : 0x7FF8'0000'0000'0000);
    return hn::IfThenElse(hn::Eq(v, v), v, hn::BitCast(d, hn::Set(du, nan)));
  } else {
    return v;
  }
}

// A format has a `Stored` type in memory, and a `Lane` type to compute in. The caller of `store`
// has made every NaN canonical.

template <class T>
struct Plain {
  using Stored = T;
  using Lane = T;

  template <class D>
  static HWY_INLINE hn::Vec<D> load(D d, const T* from) {
    return hn::LoadU(d, from);
  }
  template <class D>
  static HWY_INLINE void store(D d, hn::Vec<D> v, T* to) {
    hn::StoreU(v, d, to);
  }
};

/// The base of f16 and bf16: 16 bits in memory, widened to a lane of 32 bits.
struct HalfFormat {
  using Stored = std::uint16_t;
  using Lane = float;

  template <class D>
  static HWY_INLINE auto load_bits(D /*d*/, const Stored* from) {
    return hn::PromoteTo(hn::RebindToUnsigned<D>(), hn::LoadU(hn::Rebind<Stored, D>(), from));
  }
  template <class D, class V>
  static HWY_INLINE void store_bits(D /*d*/, V bits, Stored* to) {
    const hn::Rebind<Stored, D> narrow;
    hn::StoreU(hn::DemoteTo(narrow, hn::BitCast(hn::RebindToSigned<D>(), bits)), narrow, to);
  }
  /// Adds a bias to `bits`, so that dropping the lowest `Shift` bits rounds to nearest, ties to
  /// even.
  template <int Shift, class V>
  static HWY_INLINE V bias_for_rounding(V bits) {
    const hn::DFromV<V> du;
    const V odd = hn::And(hn::ShiftRight<Shift>(bits), hn::Set(du, 1));
    return hn::Add(hn::Add(bits, odd), hn::Set(du, (1U << (Shift - 1)) - 1));
  }
  template <int Shift, class V>
  static HWY_INLINE V shift_rounding(V bits) {
    return hn::ShiftRight<Shift>(bias_for_rounding<Shift>(bits));
  }
};

/// Converts by hand, because Highway's conversion truncates.
struct Bf16 : HalfFormat {
  template <class D>
  static HWY_INLINE hn::Vec<D> load(D d, const Stored* from) {
    return hn::BitCast(d, hn::ShiftLeft<16>(load_bits(d, from)));
  }
  template <class D>
  static HWY_INLINE void store(D d, hn::Vec<D> v, Stored* to) {
    store_bits(d, shift_rounding<16>(hn::BitCast(hn::RebindToUnsigned<D>(), v)), to);
  }
};

struct F16 : HalfFormat {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2 && !defined(HWY_DISABLE_F16C)
  template <class D>
  static HWY_INLINE hn::Vec<D> load(D d, const Stored* from) {
    const auto bits = hn::LoadU(hn::Rebind<Stored, D>(), from);
    return hn::PromoteTo(d, hn::BitCast(hn::Rebind<hwy::float16_t, D>(), bits));
  }
  template <class D>
  static HWY_INLINE void store(D /*d*/, hn::Vec<D> v, Stored* to) {
    const hn::Rebind<Stored, D> narrow;
    hn::StoreU(hn::BitCast(narrow, hn::DemoteTo(hn::Rebind<hwy::float16_t, D>(), v)), narrow, to);
  }
#else
  // Without F16C, Highway's conversions truncate and do not handle infinity.
  template <class D>
  static HWY_INLINE hn::Vec<D> load(D d, const Stored* from) {
    const hn::RebindToUnsigned<D> du;
    const auto bits = load_bits(d, from);
    const auto shifted = hn::BitCast(d, hn::ShiftLeft<13>(hn::And(bits, hn::Set(du, 0x7FFF))));
    const auto finite = hn::Mul(shifted, hn::Set(d, 0x1p112F));  // The difference of the biases.
    const auto special = hn::Or(shifted, hn::BitCast(d, hn::Set(du, 0x7F80'0000)));
    const auto sign = hn::BitCast(d, hn::ShiftLeft<16>(hn::And(bits, hn::Set(du, 0x8000))));
    return hn::Or(sign, hn::IfThenElse(hn::Lt(finite, hn::Set(d, 0x1p16F)), finite, special));
  }
  template <class D>
  static HWY_INLINE void store(D d, hn::Vec<D> v, Stored* to) {
    const hn::RebindToUnsigned<D> du;
    const auto magnitude = hn::Abs(v);
    const auto normal =
        shift_rounding<13>(hn::Sub(hn::BitCast(du, magnitude), hn::Set(du, 112U << 23U)));
    // Adding 0.5 leaves the rounded magnitude in the low bits, in units of 2^-24.
    const auto half = hn::Set(d, 0.5F);
    const auto subnormal =
        hn::Sub(hn::BitCast(du, hn::Add(magnitude, half)), hn::BitCast(du, half));
    auto bits = hn::IfThenElse(hn::RebindMask(du, hn::Lt(magnitude, hn::Set(d, 0x1p-14F))),
                               subnormal, normal);
    bits = hn::IfThenElse(hn::RebindMask(du, hn::Lt(magnitude, hn::Set(d, 0x1p16F))), bits,
                          hn::Set(du, 0x7C00));
    bits = hn::IfThenElse(hn::RebindMask(du, hn::Eq(v, v)), bits, hn::Set(du, 0x7E00));
    const auto sign = hn::And(hn::ShiftRight<16>(hn::BitCast(du, v)), hn::Set(du, 0x8000));
    store_bits(d, hn::Or(bits, sign), to);
  }
#endif
};

/// The vector format that matches a format of portable/formats.hpp, whose dispatch the host shares.
template <class Scalar>
using VectorFormat = std::conditional_t<std::is_same_v<Scalar, portable::F16>, F16,
                                        std::conditional_t<std::is_same_v<Scalar, portable::Bf16>,
                                                           Bf16, Plain<typename Scalar::Stored>>>;

/// Loads and stores two vectors at a time, for a loop whose output and operands have these formats.
template <class Out, class A, class B>
struct Pairs {
  template <class Format, class D>
  static HWY_INLINE hn::Vec<D> first(D d, const typename Format::Stored* from) {
    return Format::load(d, from);
  }
  template <class Format, class D>
  static HWY_INLINE hn::Vec<D> second(D d, const typename Format::Stored* from) {
    return Format::load(d, from + hn::Lanes(d));
  }
  template <class D>
  static HWY_INLINE void store(D d, hn::Vec<D> first, hn::Vec<D> second, typename Out::Stored* to) {
#if HWY_TARGET != HWY_SCALAR
    if constexpr (std::is_same_v<Out, Bf16>) {  // One shuffle serves both vectors.
      const hn::RebindToUnsigned<D> du;
      const hn::Repartition<std::uint16_t, D> halves;
      const auto low = hn::BitCast(halves, Bf16::bias_for_rounding<16>(hn::BitCast(du, first)));
      const auto high = hn::BitCast(halves, Bf16::bias_for_rounding<16>(hn::BitCast(du, second)));
      return hn::StoreU(hn::ConcatOdd(halves, high, low), halves, to);
    }
#endif
    Out::store(d, first, to);
    Out::store(d, second, to + hn::Lanes(d));
  }
};

#if HWY_TARGET != HWY_SCALAR
/// If all formats are bf16, the even elements form one vector and the odd elements the other, which
/// needs no shuffle (`antiphon-bench --ops all_reduce --type bf16`).
template <>
struct Pairs<Bf16, Bf16, Bf16> {
  template <class Format, class D>
  static HWY_INLINE hn::Vec<D> first(D d, const std::uint16_t* from) {
    return hn::BitCast(d, hn::ShiftLeft<16>(load_both(d, from)));
  }
  template <class Format, class D>
  static HWY_INLINE hn::Vec<D> second(D d, const std::uint16_t* from) {
    const hn::RebindToUnsigned<D> du;
    return hn::BitCast(d, hn::And(load_both(d, from), hn::Set(du, 0xFFFF'0000)));
  }
  template <class D>
  static HWY_INLINE void store(D /*d*/, hn::Vec<D> first, hn::Vec<D> second, std::uint16_t* to) {
    const hn::RebindToUnsigned<D> du;
    const hn::Repartition<std::uint16_t, D> halves;
    const auto even = hn::BitCast(halves, Bf16::shift_rounding<16>(hn::BitCast(du, first)));
    const auto odd = hn::BitCast(halves, Bf16::bias_for_rounding<16>(hn::BitCast(du, second)));
    hn::StoreU(hn::OddEven(odd, even), halves, to);
  }

 private:
  template <class D>
  static HWY_INLINE auto load_both(D /*d*/, const std::uint16_t* from) {
    return hn::BitCast(hn::RebindToUnsigned<D>(),
                       hn::LoadU(hn::Repartition<std::uint16_t, D>(), from));
  }
};
#endif

}  // namespace antiphon::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
