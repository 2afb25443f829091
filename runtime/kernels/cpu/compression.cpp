// The host's kernels for the 16-bit, int8 and top-k hooks.

#include "runtime/kernels/cpu/hook_kernels.hpp"
#include "runtime/kernels/float_mode.hpp"
#include "runtime/system/hash.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <limits>
#include <span>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/kernels/cpu/compression.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.
#include <hwy/highway.h>

#include "runtime/kernels/cpu/formats-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace antiphon::HWY_NAMESPACE {
namespace {

using Floats = hn::ScalableTag<float>;

/// Calls `body(d, index)` for each full vector of `count` floats, and then for each remaining
/// float.
template <class Body>
HWY_INLINE void for_each_vector(std::size_t count, Body body) {
  const Floats d;
  std::size_t index = 0;
  for (; index + hn::Lanes(d) <= count; index += hn::Lanes(d)) {
    body(d, index);
  }
  for (; index < count; ++index) {
    body(hn::CappedTag<float, 1>(), index);
  }
}

/// Loads the magnitudes as integers, which sort like the magnitudes, with NaN above infinity.
template <class D>
HWY_INLINE auto load_magnitudes(D d, const float* from) {
  return hn::BitCast(hn::RebindToSigned<D>(), hn::Abs(hn::LoadU(d, from)));
}

template <class Format>
void round_as(std::uint16_t* rounded, float* error, const float* gradient, std::size_t count,
              float divisor, DataType type) {
  const float largest = largest_finite(type);
  const float term_limit = largest_term(type, divisor);
  for_each_vector(count, [=](auto d, std::size_t index) HWY_ATTR {
    const auto own = hn::LoadU(d, gradient + index);
    const auto wanted = hn::Add(own, hn::LoadU(d, error + index));
    auto share = hn::Div(wanted, hn::Set(d, divisor));
    if (HWY_UNLIKELY(!hn::AllFalse(d, hn::Gt(hn::Abs(share), hn::Set(d, term_limit))))) {
      const auto limit =
          hn::IfThenElse(hn::Le(hn::Abs(own), hn::Set(d, largest)), hn::Set(d, term_limit),
                         hn::Max(hn::Set(d, largest), hn::Div(hn::Abs(own), hn::Set(d, divisor))));
      share = hn::IfThenElse(hn::Gt(hn::Abs(share), limit), hn::CopySign(limit, share), share);
    }
    Format::store(d, canonical(d, share), rounded + index);
    const auto remainder =
        hn::Sub(wanted, hn::Mul(Format::load(d, rounded + index), hn::Set(d, divisor)));
    const auto is_finite =
        hn::Lt(hn::Abs(remainder), hn::Set(d, std::numeric_limits<float>::infinity()));
    hn::StoreU(hn::IfThenElseZero(is_finite, remainder), d, error + index);
  });
}

float greatest_magnitude(const float* values) {
  const Floats d;
  const hn::RebindToSigned<Floats> di;
  auto greatest = hn::Zero(di);
  for (std::size_t index = 0; index < QuantisedBlock::size; index += hn::Lanes(d)) {
    greatest = hn::Max(greatest, load_magnitudes(d, values + index));
  }
  return std::bit_cast<float>(hn::GetLane(hn::MaxOfLanes(di, greatest)));
}

}  // namespace

void round_halves(DataType type, std::uint16_t* rounded, float* error, const float* gradient,
                  std::size_t count, float divisor) {
  (type == DataType::f16 ? round_as<F16> : round_as<Bf16>)(rounded, error, gradient, count, divisor,
                                                           type);
}

void saturate_floats(float* values, float* excess, std::size_t count, float limit, float factor) {
  for_each_vector(count, [=](auto d, std::size_t index) HWY_ATTR {
    auto value = hn::LoadU(d, values + index);
    const auto is_over =
        hn::And(hn::Gt(hn::Abs(value), hn::Set(d, limit)),
                hn::Lt(hn::Abs(value), hn::Set(d, std::numeric_limits<float>::infinity())));
    if (HWY_UNLIKELY(!hn::AllFalse(d, is_over))) {
      const auto kept = hn::CopySign(hn::Set(d, limit), value);
      const auto earlier = hn::LoadU(d, excess + index);
      hn::StoreU(hn::IfThenElse(is_over, hn::Add(earlier, hn::Sub(value, kept)), earlier), d,
                 excess + index);
      value = hn::IfThenElse(is_over, kept, value);
    }
    hn::StoreU(hn::Mul(value, hn::Set(d, factor)), d, values + index);
  });
}

void quantise_block(QuantisedBlock* block, float* values) {
  const float scale = greatest_magnitude(values) / QuantisedBlock::max_level;
  if (scale == 0 || !std::isfinite(scale)) {
    *block = {scale == 0 ? 0 : std::numeric_limits<float>::quiet_NaN(), {}};
    return;
  }
  block->scale = scale;
  const Floats d;
  const hn::Rebind<std::int8_t, Floats> d8;
  const auto rounder = hn::Set(d, QuantisedBlock::rounder);
  for (std::size_t index = 0; index < QuantisedBlock::size; index += hn::Lanes(d)) {
    const auto value = hn::LoadU(d, values + index);
    auto level = hn::Sub(hn::Add(hn::Div(value, hn::Set(d, scale)), rounder), rounder);
    // A subnormal scale can be much too small.
    level = hn::Min(hn::Max(level, hn::Set(d, -QuantisedBlock::max_level)),
                    hn::Set(d, QuantisedBlock::max_level));
    hn::StoreU(hn::DemoteTo(d8, hn::ConvertTo(hn::RebindToSigned<Floats>(), level)), d8,
               &block->levels[index]);
    hn::StoreU(hn::Sub(value, hn::Mul(level, hn::Set(d, scale))), d, values + index);
  }
}

void add_levels(float* sum, const std::int8_t* levels, std::size_t count, float scale) {
  for_each_vector(count, [=](auto d, std::size_t index) HWY_ATTR {
    using D = decltype(d);
    const auto wide = hn::PromoteTo(hn::RebindToSigned<D>(),
                                    hn::LoadU(hn::Rebind<std::int8_t, D>(), levels + index));
    const auto term = hn::Mul(hn::ConvertTo(d, wide), hn::Set(d, scale));
    hn::StoreU(hn::Add(hn::LoadU(d, sum + index), term), d, sum + index);
  });
}

std::size_t collect_above(std::uint32_t* indices, const float* values, std::size_t count,
                          std::int32_t threshold) {
  std::size_t found = 0;
  for_each_vector(count, [&](auto d, std::size_t index) HWY_ATTR {
    const hn::RebindToSigned<decltype(d)> di;
    const auto above = hn::Gt(load_magnitudes(d, values + index), hn::Set(di, threshold));
    if (HWY_UNLIKELY(!hn::AllFalse(di, above))) {
      std::array<std::uint8_t, 8> bits{};
      hn::StoreMaskBits(di, above, bits.data());
      for (auto lanes = std::bit_cast<std::uint64_t>(bits); lanes != 0; lanes &= lanes - 1) {
        indices[found++] =
            static_cast<std::uint32_t>(index) + static_cast<std::uint32_t>(std::countr_zero(lanes));
      }
    }
  });
  return found;
}

}  // namespace antiphon::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace antiphon {
namespace {

HWY_EXPORT(round_halves);
HWY_EXPORT(saturate_floats);
HWY_EXPORT(quantise_block);
HWY_EXPORT(add_levels);
HWY_EXPORT(collect_above);

std::int32_t magnitude_of(float value) noexcept {
  return std::bit_cast<std::int32_t>(value) & std::numeric_limits<std::int32_t>::max();
}

/// Estimates from a sample a magnitude that somewhat more than `count` of `values` exceed.
std::int32_t guess_threshold(std::span<const float> values, std::size_t count) noexcept {
  std::array<std::int32_t, 2048> sample;  // NOLINT(*-member-init)
  const double expected =
      static_cast<double>(count * sample.size()) / static_cast<double>(values.size());
  const auto rank = static_cast<std::size_t>(expected + (3 * std::sqrt(expected)) + 3);
  if (values.size() <= sample.size() || rank >= sample.size()) {
    return 0;
  }
  // The sample is pseudo-random, since a fixed stride could stay in one column of a matrix.
  for (std::uint64_t index = 0; std::int32_t& magnitude : sample) {
    magnitude = magnitude_of(values[splitmix64(index++) % values.size()]);
  }
  std::ranges::nth_element(sample, &sample[rank], std::greater());
  return std::max(sample[rank] - 1, 0);
}

/// Writes the indices of the `count` largest magnitudes to the front of `indices`, which has room
/// for all. Zeros are left out. Returns the number of indices.
std::size_t find_largest(std::span<std::uint32_t> indices, std::span<const float> values,
                         std::size_t count) {
  const auto collect = [&](std::int32_t threshold) {
    return HWY_DYNAMIC_DISPATCH(collect_above)(indices.data(), values.data(), values.size(),
                                               threshold);
  };
  const std::int32_t guess = values.empty() ? 0 : guess_threshold(values, count);
  std::size_t found = collect(guess);
  if (found < count && guess > 0) {
    found = collect(0);
  }
  if (found > count) {
    std::ranges::nth_element(
        indices.first(found), indices.begin() + static_cast<std::ptrdiff_t>(count), {},
        [&](std::uint32_t index) {
          return (-std::int64_t{magnitude_of(values[index])} * (std::int64_t{1} << 32U)) + index;
        });
  }
  return std::min(found, count);
}

template <class T, class Void>
std::span<T> elements(const BasicBuffer<Void>& buffer) noexcept {
  return {static_cast<T*>(buffer.data()), buffer.count()};
}

}  // namespace

void CpuHookKernels::round_with_feedback(const Buffer& rounded, const Buffer& error,
                                         const ConstBuffer& gradient, int divisor) const {
  const DefaultFloatMode mode;
  const auto round = HWY_DYNAMIC_DISPATCH(round_halves);
  round(rounded.type().data_type(), elements<std::uint16_t>(rounded).data(),
        elements<float>(error).data(), elements<const float>(gradient).data(), gradient.count(),
        static_cast<float>(divisor));
}

void CpuHookKernels::saturate(const Buffer& values, const Buffer& excess, float limit,
                              float factor) const {
  const DefaultFloatMode mode;
  const auto clamp = HWY_DYNAMIC_DISPATCH(saturate_floats);
  clamp(elements<float>(values).data(), elements<float>(excess).data(), values.count(), limit,
        factor);
}

void CpuHookKernels::quantise(const Buffer& blocks, const Buffer& values) const {
  const DefaultFloatMode mode;
  for (float* first = elements<float>(values).data();
       auto& block : elements<QuantisedBlock>(blocks)) {
    HWY_DYNAMIC_DISPATCH(quantise_block)(&block, first);
    first += QuantisedBlock::size;
  }
}

void CpuHookKernels::add_dequantised(const Buffer& sum, const ConstBuffer& blocks,
                                     int divisor) const {
  const DefaultFloatMode mode;
  for (std::size_t done = 0; done < sum.count(); done += QuantisedBlock::size) {
    const auto& block = elements<const QuantisedBlock>(blocks)[done / QuantisedBlock::size];
    const std::size_t count = std::min(QuantisedBlock::size, sum.count() - done);
    const float scale = block.scale / static_cast<float>(divisor);
    HWY_DYNAMIC_DISPATCH(add_levels)(&elements<float>(sum)[done], block.levels.data(), count,
                                     scale);
  }
}

void CpuHookKernels::select_largest(const Buffer& indices, const Buffer& values,
                                    const ConstBuffer& all, const Buffer& scratch) const {
  const auto largest = elements<std::uint32_t>(scratch);
  const auto numbers = elements<const float>(all);
  const std::size_t found = find_largest(largest, numbers, indices.count());
  for (std::size_t index = 0; index < indices.count(); ++index) {
    elements<std::uint32_t>(indices)[index] = index < found ? largest[index] : 0;
    elements<float>(values)[index] = index < found ? numbers[largest[index]] : 0;
  }
}

void CpuHookKernels::scatter_add(const Buffer& sum, const ConstBuffer& indices,
                                 const ConstBuffer& values, int divisor) const {
  const DefaultFloatMode mode;
  for (std::size_t next = 0; const std::size_t index : elements<const std::uint32_t>(indices)) {
    elements<float>(sum)[std::min(index, sum.count() - 1)] +=
        elements<const float>(values)[next++] / static_cast<float>(divisor);
  }
}

}  // namespace antiphon
#endif
