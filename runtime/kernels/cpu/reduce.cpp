#include "runtime/kernels/cpu/reduce.hpp"

#include "runtime/system/prefetch.hpp"

#include <cassert>
#include <type_traits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/kernels/cpu/reduce.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.
#include <hwy/highway.h>

#include "runtime/kernels/cpu/transform-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace antiphon::HWY_NAMESPACE {
namespace {

template <class V>
constexpr bool is_float = std::is_floating_point_v<hn::TFromV<V>>;

/// Applies `function` to each pair of lanes. It is for operations that some targets lack.
template <class V, class Function>
HWY_INLINE V lane_by_lane(V a, V b, Function function) {
  const hn::DFromV<V> d;
  HWY_ALIGN hn::TFromV<V> left[hn::MaxLanes(d)];
  HWY_ALIGN hn::TFromV<V> right[hn::MaxLanes(d)];
  hn::Store(a, d, left);
  hn::Store(b, d, right);
  for (std::size_t lane = 0; lane < hn::Lanes(d); ++lane) {
    left[lane] = static_cast<hn::TFromV<V>>(function(left[lane], right[lane]));
  }
  return hn::Load(d, left);
}

/// The vector form of an operation of portable/arithmetic.hpp.
template <class Op>
struct VectorOp {
  template <class V>
  HWY_INLINE V operator()(V a, V b) const {
    if constexpr (std::is_same_v<Op, portable::Sum>) {
      return hn::Add(a, b);
    } else if constexpr (std::is_same_v<Op, portable::And>) {
      return hn::And(a, b);
    } else if constexpr (std::is_same_v<Op, portable::Or>) {
      return hn::Or(a, b);
    } else if constexpr (std::is_same_v<Op, portable::Xor>) {
      return hn::Xor(a, b);
    } else if constexpr (is_float<V>) {
      static_assert(std::is_same_v<Op, portable::Product>);
      return hn::Mul(a, b);
    } else {
      return lane_by_lane(a, b, Op());
    }
  }
};
using Sum = VectorOp<portable::Sum>;

/// MIN or MAX. The CPU's own instructions drop a NaN, and do not order -0 before +0.
template <bool Least>
struct VectorOp<portable::Extreme<Least>> {
  template <class V>
  HWY_INLINE V operator()(V a, V b) const {
    if constexpr (is_float<V>) {
      const V tie = Least ? hn::Or(a, b) : hn::And(a, b);
      const V tie_or_nan = hn::IfThenElse(hn::Eq(a, b), tie, hn::NaN(hn::DFromV<V>()));
      return hn::IfThenElse(hn::Lt(a, b), Least ? a : b,
                            hn::IfThenElse(hn::Lt(b, a), Least ? b : a, tie_or_nan));
    } else {
      return Least ? hn::Min(a, b) : hn::Max(a, b);
    }
  }
};

template <class Lane>
struct Scale {
  Lane factor;

  template <class V>
  HWY_INLINE V operator()(V a, V /*b*/) const {
    return VectorOp<portable::Product>()(a, hn::Set(hn::DFromV<V>(), factor));
  }
};

/// The sum of an average, which scales each operand of the form `element`.
template <Form A, Form B>
struct ScaledSum {
  double scale;

  template <class V>
  HWY_INLINE V operator()(V a, V b) const {
    const V factor = hn::Set(hn::DFromV<V>(), static_cast<hn::TFromV<V>>(scale));
    return hn::Add(A == Form::element ? hn::Mul(a, factor) : a,
                   B == Form::element ? hn::Mul(b, factor) : b);
  }
};

struct Divide {
  double divisor;

  template <class V>
  HWY_INLINE V operator()(V a, V /*b*/) const {
    return hn::Div(a, hn::Set(hn::DFromV<V>(), static_cast<hn::TFromV<V>>(divisor)));
  }
};

template <class Op>
HWY_INLINE Op with_scale(double scale) {
  if constexpr (std::is_empty_v<Op>) {
    return {};
  } else {
    return {scale};
  }
}

/// A `transform` that prefetches its output for writing, since another core may have it cached.
template <class Out, class A, class B, class Op>
HWY_INLINE void transform_with_prefetch(std::byte* out, const std::byte* a, const std::byte* b,
                                        std::size_t count, Op op) {
  constexpr std::size_t element = sizeof(typename Out::Stored);
  const std::size_t stride = 4 * hn::Lanes(hn::ScalableTag<typename Out::Lane>()) * element;
  transform<Out, A, B>(out, a, b, count, op, [=](std::size_t first) {
    prefetch_ahead({out, count * element}, first * element, stride);
  });
}

template <class Op, class Out, class A, class B>
void combine(std::byte* out, const std::byte* a, const std::byte* b, std::size_t count,
             double scale) {
  transform_with_prefetch<Out, A, B>(out, a, b, count, with_scale<Op>(scale));
}

template <class Op, class Format>
void combine_and_refill(std::byte* out, const std::byte* a, std::byte* b, const std::byte* next,
                        std::size_t count, double scale) {
  constexpr std::size_t element = sizeof(typename Format::Stored);
  const hn::ScalableTag<std::uint8_t> d;
  const std::size_t stride = 4 * hn::Lanes(hn::ScalableTag<typename Format::Lane>());
  auto* const to = reinterpret_cast<std::uint8_t*>(b);
  const auto* const from = reinterpret_cast<const std::uint8_t*>(next);
  const Op op = with_scale<Op>(scale);
  transform<Format, Format, Format>(out, a, b, count, op, [&](std::size_t first) HWY_ATTR {
    // A loop with conversions is too long for out-of-order execution to load the next lines in
    // time.
    if constexpr (element < sizeof(typename Format::Lane)) {
      prefetch_ahead({b, count * element}, first * element, stride * element);
    }
    for (std::size_t at = 0; at < stride * element; at += hn::Lanes(d)) {
      hn::StoreU(hn::LoadU(d, from + (first * element) + at), d, to + (first * element) + at);
    }
  });
  const std::size_t done = count / stride * stride * element;
  std::memcpy(b + done, next + done, (count * element) - done);
}

template <class Format>
void prepare(std::byte* partial, const std::byte* input, std::size_t count, const Number& factor) {
  using Lane = typename Format::Lane;
  const Scale<Lane> scale{std::is_floating_point_v<Lane>
                              ? static_cast<Lane>(factor.real)
                              : static_cast<Lane>(factor.whole.value_or(0))};
  transform<Plain<Lane>, Format, Format>(partial, input, input, count, scale);
}

template <class Format, class From>
void finish(std::byte* output, const std::byte* from, std::size_t count, double divisor) {
  if constexpr (std::is_floating_point_v<typename Format::Lane>) {
    if (divisor != 1) {
      return transform<Format, From, From>(output, from, from, count, Divide{divisor});
    }
  }
  transform_with_prefetch<Format, From, From>(output, from, from, count, Identity());
}

template <class ScalarOp, class Format>
const Kernel* kernel() {
  using Op = VectorOp<ScalarOp>;
  using E = VectorFormat<Format>;
  using P = Plain<typename E::Lane>;
  static constexpr Kernel functions{
      .sizes = {sizeof(typename E::Stored), sizeof(typename P::Stored)},
      .combiners = {combine<Op, E, E, E>, combine<Op, E, E, P>, combine<Op, E, P, E>,
                    combine<Op, E, P, P>, combine<Op, P, E, E>, combine<Op, P, E, P>,
                    combine<Op, P, P, E>, combine<Op, P, P, P>},
      .combine_and_refill = combine_and_refill<Op, E>,
      .prepare = prepare<VectorFormat<portable::UnsignedFormat<Format>>>,
      .finishers = {finish<E, E>, finish<E, P>},
  };
  return &functions;
}

template <class E>
const Kernel* average_kernel() {
  using P = Plain<typename E::Lane>;
  using EE = ScaledSum<Form::element, Form::element>;
  using EP = ScaledSum<Form::element, Form::partial>;
  using PE = ScaledSum<Form::partial, Form::element>;
  static constexpr Kernel functions{
      .sizes = {sizeof(typename E::Stored), sizeof(typename P::Stored)},
      .combiners = {combine<EE, E, E, E>, combine<EP, E, E, P>, combine<PE, E, P, E>,
                    combine<Sum, E, P, P>, combine<EE, P, E, E>, combine<EP, P, E, P>,
                    combine<PE, P, P, E>, combine<Sum, P, P, P>},
      .combine_and_refill = combine_and_refill<EE, E>,
      .prepare = nullptr,
      .finishers = {finish<E, E>, finish<E, P>},
  };
  return &functions;
}

}  // namespace

const Kernel* select_kernel(DataType type, RedOpType op) {
  const Kernel* selected = nullptr;
  if (op == RedOpType::AVG) {
    portable::with_floats(
        type, [&]<class Format>(Format) { selected = average_kernel<VectorFormat<Format>>(); });
  } else {
    portable::with_reduction(
        type, op, [&]<class Format, class Op>(Format, Op) { selected = kernel<Op, Format>(); });
  }
  return selected;
}

}  // namespace antiphon::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace antiphon {

HWY_EXPORT(select_kernel);

const Kernel& find_kernel(DataType type, RedOpType op) {
  assert(is_defined(op, type));
  return op == RedOpType::AVG && is_integer(type) ? integer_average_kernel(type)
                                                  : *HWY_DYNAMIC_DISPATCH(select_kernel)(type, op);
}

}  // namespace antiphon
#endif
