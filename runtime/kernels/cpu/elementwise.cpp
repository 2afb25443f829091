// The host's kernels for any floating-point type.

#include "runtime/kernels/bytes.hpp"
#include "runtime/kernels/cpu/hook_kernels.hpp"
#include "runtime/kernels/float_mode.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/kernels/cpu/elementwise.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.
#include <hwy/highway.h>

#include "runtime/kernels/cpu/transform-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace antiphon::HWY_NAMESPACE {
namespace {

template <class Lane>
struct Times {
  Lane factor;

  template <class V>
  HWY_INLINE V operator()(V a, V /*b*/) const {
    return hn::Mul(a, hn::Set(hn::DFromV<V>(), factor));
  }
};

template <class Lane>
struct PlusTimes {
  Lane factor;

  template <class V>
  HWY_INLINE V operator()(V a, V b) const {
    return hn::Add(a, hn::Mul(b, hn::Set(hn::DFromV<V>(), factor)));
  }
};

template <class Out, class In>
void cast_as(void* output, const void* input, std::size_t count, double factor) {
  using Lane = typename Out::Lane;
  constexpr std::size_t out_bytes = sizeof(typename Out::Stored);
  constexpr std::size_t in_bytes = sizeof(typename In::Stored);
  auto* to = static_cast<std::byte*>(output);
  const auto* from = static_cast<const std::byte*>(input);
  // The first part aligns the side with the wider type, and a plain conversion does not multiply.
  // Both are needed to keep up with a copy within a core's cache (`antiphon-bench --scenarios
  // conversion`).
  const auto wider = reinterpret_cast<std::uintptr_t>(in_bytes > out_bytes ? input : output);
  const std::size_t head =
      std::min(count, (0 - wider) % cache_line_bytes / std::max(in_bytes, out_bytes));
  for (const std::size_t part : {head, count - head}) {
    factor == 1
        ? transform<Out, In, In>(to, from, from, part, Identity())
        : transform<Out, In, In>(to, from, from, part, Times<Lane>{static_cast<Lane>(factor)});
    to += part * out_bytes;
    from += part * in_bytes;
  }
}

/// Returns the cast between two types, which are both f64 or both not.
auto caster(DataType output, DataType input) {
  auto* function = &cast_as<Plain<double>, Plain<double>>;
  portable::with_floats(output, [&]<class Out>(Out) {
    portable::with_floats(input, [&]<class In>(In) {
      if constexpr (std::is_same_v<typename Out::Lane, typename In::Lane>) {
        function = &cast_as<VectorFormat<Out>, VectorFormat<In>>;
      }
    });
  });
  return function;
}

/// Casts between f64 and another type, through f32.
void cast_in_stages(const Buffer& output, const ConstBuffer& input, double factor) {
  std::array<float, 1024> stage;  // NOLINT(*-member-init)
  for (std::size_t done = 0; done < input.count(); done += stage.size()) {
    const std::size_t count = std::min(stage.size(), input.count() - done);
    void* const to = static_cast<std::byte*>(output.data()) + (done * output.type().size());
    const void* const from =
        static_cast<const std::byte*>(input.data()) + (done * input.type().size());
    if (input.type() == DataType::f64) {
      for (std::size_t index = 0; index < count; ++index) {
        stage[index] = static_cast<float>(static_cast<const double*>(from)[index] * factor);
      }
      caster(output.type().data_type(), DataType::f32)(to, stage.data(), count, 1);
    } else {
      caster(DataType::f32, input.type().data_type())(stage.data(), from, count, 1);
      std::copy_n(stage.data(), count, static_cast<double*>(to));
      cast_as<Plain<double>, Plain<double>>(to, to, count, factor);
    }
  }
}

void cast_floats(const Buffer& output, const ConstBuffer& input, double factor) {
  const DataType to = output.type().data_type();
  const DataType from = input.type().data_type();
  if ((to == DataType::f64) == (from == DataType::f64)) {
    caster(to, from)(output.data(), input.data(), input.count(), factor);
  } else {
    cast_in_stages(output, input, factor);
  }
}

template <class Format>
void add_as(const Buffer& sum, const ConstBuffer& term, double factor) {
  using Lane = typename Format::Lane;
  auto* const total = static_cast<std::byte*>(sum.data());
  transform<Format, Format, Format>(total, total, static_cast<const std::byte*>(term.data()),
                                    sum.count(), PlusTimes<Lane>{static_cast<Lane>(factor)});
}

void add_floats(const Buffer& sum, const ConstBuffer& term, double factor) {
  auto* function = &add_as<Plain<double>>;
  portable::with_floats(sum.type().data_type(),
                        [&]<class Format>(Format) { function = &add_as<VectorFormat<Format>>; });
  function(sum, term, factor);
}

/// `Bits` is the signed integer of an element's size.
template <class Bits>
std::uint64_t max_magnitude_as(const ConstBuffer& data) {
  constexpr Bits magnitude = std::numeric_limits<Bits>::max();
  const hn::ScalableTag<Bits> d;
  const std::size_t lanes = hn::Lanes(d);
  const auto* const elements = static_cast<const Bits*>(data.data());
  auto greatest = hn::Zero(d);
  const auto include = [&](const Bits* from) HWY_ATTR {
    greatest = hn::Max(greatest, hn::And(hn::LoadU(d, from), hn::Set(d, magnitude)));
  };
  std::size_t done = 0;
  for (; done + lanes <= data.count(); done += lanes) {
    include(elements + done);
  }
  std::array<Bits, hn::MaxLanes(d)> tail{};
  copy_bytes(reinterpret_cast<std::byte*>(tail.data()),
             bytes_of(data).subspan(done * sizeof(Bits)));
  include(tail.data());
  hn::StoreU(greatest, d, tail.data());
  return static_cast<std::uint64_t>(std::ranges::max(tail));
}

std::uint64_t max_magnitude(const ConstBuffer& data) {
  const std::size_t size = data.type().size();
  return size == 2   ? max_magnitude_as<std::int16_t>(data)
         : size == 4 ? max_magnitude_as<std::int32_t>(data)
                     : max_magnitude_as<std::int64_t>(data);
}

}  // namespace

}  // namespace antiphon::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace antiphon {

HWY_EXPORT(cast_floats);
HWY_EXPORT(add_floats);
HWY_EXPORT(max_magnitude);

const HookKernels& host_kernels() {
  // Never destroyed, because the destructor of a static object may still use the kernels.
  static const auto& kernels = *new CpuHookKernels();
  return kernels;
}

void CpuHookKernels::cast(const Buffer& output, const ConstBuffer& input, double factor) const {
  const DefaultFloatMode mode;
  HWY_DYNAMIC_DISPATCH(cast_floats)(output, input, factor);
}

void CpuHookKernels::add(const Buffer& sum, const ConstBuffer& term, double factor) const {
  const DefaultFloatMode mode;
  HWY_DYNAMIC_DISPATCH(add_floats)(sum, term, factor);
}

std::uint64_t CpuHookKernels::max_magnitude_bits(const ConstBuffer& data) const {
  return HWY_DYNAMIC_DISPATCH(max_magnitude)(data);
}

void CpuHookKernels::copy(const Buffer& output, const ConstBuffer& input) const {
  copy_bytes(bytes_of(output).data(), bytes_of(input));
}

void CpuHookKernels::zero(const Buffer& data) const {
  std::ranges::fill(bytes_of(data), std::byte{0});
}

}  // namespace antiphon
#endif
