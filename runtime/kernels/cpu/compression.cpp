#include "runtime/kernels/cpu/compression.hpp"

#include "runtime/kernels/float_mode.hpp"
#include "runtime/system/hash.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/kernels/cpu/compression.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.
#include <hwy/highway.h>

#include "runtime/kernels/cpu/formats-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace antiphon::HWY_NAMESPACE {
namespace {

using Floats = hn::ScalableTag<float>;

/// Calls `body(d, place)` for each vector of `count` floats, and then for each that is left.
template <class Body>
HWY_INLINE void for_each_vector(std::size_t count, Body body) {
  const Floats d;
  std::size_t place = 0;
  for (; place + hn::Lanes(d) <= count; place += hn::Lanes(d)) {
    body(d, place);
  }
  for (; place < count; ++place) {
    body(hn::CappedTag<float, 1>(), place);
  }
}

/// Integers in the order of the magnitudes, with NaN above infinity.
template <class D>
HWY_INLINE auto load_magnitudes(D d, const float* from) {
  return hn::BitCast(hn::RebindToSigned<D>(), hn::Abs(hn::LoadU(d, from)));
}

template <class Format>
void round_as(std::uint16_t* rounded, float* error, const float* gradient, std::size_t count,
              float divisor, DataType type) {
  const float largest = largest_finite(type);
  const float term_limit = largest_term(type, divisor);
  for_each_vector(count, [=](auto d, std::size_t place) HWY_ATTR {
    const auto own = hn::LoadU(d, gradient + place);
    const auto wanted = hn::Add(own, hn::LoadU(d, error + place));
    auto share = hn::Div(wanted, hn::Set(d, divisor));
    if (HWY_UNLIKELY(!hn::AllFalse(d, hn::Gt(hn::Abs(share), hn::Set(d, term_limit))))) {
      const auto limit =
          hn::IfThenElse(hn::Le(hn::Abs(own), hn::Set(d, largest)), hn::Set(d, term_limit),
                         hn::Max(hn::Set(d, largest), hn::Div(hn::Abs(own), hn::Set(d, divisor))));
      share = hn::IfThenElse(hn::Gt(hn::Abs(share), limit), hn::CopySign(limit, share), share);
    }
    Format::store(d, canonical(d, share), rounded + place);
    const auto missed =
        hn::Sub(wanted, hn::Mul(Format::load(d, rounded + place), hn::Set(d, divisor)));
    const auto is_finite =
        hn::Lt(hn::Abs(missed), hn::Set(d, std::numeric_limits<float>::infinity()));
    hn::StoreU(hn::IfThenElseZero(is_finite, missed), d, error + place);
  });
}

float greatest_magnitude(const float* values) {
  const Floats d;
  const hn::RebindToSigned<Floats> di;
  auto greatest = hn::Zero(di);
  for (std::size_t place = 0; place < QuantisedBlock::size; place += hn::Lanes(d)) {
    greatest = hn::Max(greatest, load_magnitudes(d, values + place));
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
  for_each_vector(count, [=](auto d, std::size_t place) HWY_ATTR {
    auto value = hn::LoadU(d, values + place);
    const auto is_over =
        hn::And(hn::Gt(hn::Abs(value), hn::Set(d, limit)),
                hn::Lt(hn::Abs(value), hn::Set(d, std::numeric_limits<float>::infinity())));
    if (HWY_UNLIKELY(!hn::AllFalse(d, is_over))) {
      const auto kept = hn::CopySign(hn::Set(d, limit), value);
      const auto earlier = hn::LoadU(d, excess + place);
      hn::StoreU(hn::IfThenElse(is_over, hn::Add(earlier, hn::Sub(value, kept)), earlier), d,
                 excess + place);
      value = hn::IfThenElse(is_over, kept, value);
    }
    hn::StoreU(hn::Mul(value, hn::Set(d, factor)), d, values + place);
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
  for (std::size_t place = 0; place < QuantisedBlock::size; place += hn::Lanes(d)) {
    const auto value = hn::LoadU(d, values + place);
    auto level = hn::Sub(hn::Add(hn::Div(value, hn::Set(d, scale)), rounder), rounder);
    // A subnormal scale can be much too small.
    level = hn::Min(hn::Max(level, hn::Set(d, -QuantisedBlock::max_level)),
                    hn::Set(d, QuantisedBlock::max_level));
    hn::StoreU(hn::DemoteTo(d8, hn::ConvertTo(hn::RebindToSigned<Floats>(), level)), d8,
               &block->levels[place]);
    hn::StoreU(hn::Sub(value, hn::Mul(level, hn::Set(d, scale))), d, values + place);
  }
}

void add_levels(float* sum, const std::int8_t* levels, std::size_t count, float scale) {
  for_each_vector(count, [=](auto d, std::size_t place) HWY_ATTR {
    using D = decltype(d);
    const auto wide = hn::PromoteTo(hn::RebindToSigned<D>(),
                                    hn::LoadU(hn::Rebind<std::int8_t, D>(), levels + place));
    const auto term = hn::Mul(hn::ConvertTo(d, wide), hn::Set(d, scale));
    hn::StoreU(hn::Add(hn::LoadU(d, sum + place), term), d, sum + place);
  });
}

std::size_t collect_above(std::uint32_t* places, const float* values, std::size_t count,
                          std::int32_t threshold) {
  std::size_t found = 0;
  for_each_vector(count, [&](auto d, std::size_t place) HWY_ATTR {
    const hn::RebindToSigned<decltype(d)> di;
    const auto above = hn::Gt(load_magnitudes(d, values + place), hn::Set(di, threshold));
    if (HWY_UNLIKELY(!hn::AllFalse(di, above))) {
      std::array<std::uint8_t, 8> bits{};
      hn::StoreMaskBits(di, above, bits.data());
      for (auto lanes = std::bit_cast<std::uint64_t>(bits); lanes != 0; lanes &= lanes - 1) {
        places[found++] =
            static_cast<std::uint32_t>(place) + static_cast<std::uint32_t>(std::countr_zero(lanes));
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

/// A magnitude that, to judge by a sample, somewhat more than `count` of `values` exceed.
std::int32_t guess_threshold(std::span<const float> values, std::size_t count) noexcept {
  std::array<std::int32_t, 2048> sample;  // NOLINT(*-member-init)
  const double expected =
      static_cast<double>(count * sample.size()) / static_cast<double>(values.size());
  const auto rank = static_cast<std::size_t>(expected + (3 * std::sqrt(expected)) + 3);
  if (values.size() <= sample.size() || rank >= sample.size()) {
    return 0;
  }
  // Scattered, since a fixed stride could keep to one column.
  for (std::uint64_t index = 0; std::int32_t& magnitude : sample) {
    magnitude = magnitude_of(values[scramble(index++) % values.size()]);
  }
  std::ranges::nth_element(sample, &sample[rank], std::greater());
  return std::max(sample[rank] - 1, 0);
}

}  // namespace

void cpu::round_with_feedback(const Buffer& rounded, std::span<float> error,
                              std::span<const float> gradient, int divisor) {
  const DefaultFloatMode mode;
  const auto round = HWY_DYNAMIC_DISPATCH(round_halves);
  round(rounded.type().data_type(), static_cast<std::uint16_t*>(rounded.data()), error.data(),
        gradient.data(), gradient.size(), static_cast<float>(divisor));
}

void cpu::saturate(std::span<float> values, std::span<float> excess, float limit, float factor) {
  const DefaultFloatMode mode;
  HWY_DYNAMIC_DISPATCH(saturate_floats)(values.data(), excess.data(), values.size(), limit, factor);
}

void cpu::quantise(std::span<QuantisedBlock> blocks, std::span<float> values) {
  const DefaultFloatMode mode;
  for (std::size_t index = 0; index < blocks.size(); ++index) {
    HWY_DYNAMIC_DISPATCH(quantise_block)(&blocks[index], &values[index * QuantisedBlock::size]);
  }
}

void cpu::add_dequantised(std::span<float> sum, std::span<const QuantisedBlock> blocks,
                          int divisor) {
  const DefaultFloatMode mode;
  for (std::size_t done = 0; done < sum.size(); done += QuantisedBlock::size) {
    const QuantisedBlock& block = blocks[done / QuantisedBlock::size];
    const std::size_t count = std::min(QuantisedBlock::size, sum.size() - done);
    const float scale = block.scale / static_cast<float>(divisor);
    HWY_DYNAMIC_DISPATCH(add_levels)(&sum[done], block.levels.data(), count, scale);
  }
}

std::size_t cpu::select_greatest(std::span<std::uint32_t> places, std::span<const float> values,
                                 std::size_t count) {
  const auto collect = [&](std::int32_t threshold) {
    return HWY_DYNAMIC_DISPATCH(collect_above)(places.data(), values.data(), values.size(),
                                               threshold);
  };
  const std::int32_t guess = values.empty() ? 0 : guess_threshold(values, count);
  std::size_t found = collect(guess);
  if (found < count && guess > 0) {
    found = collect(0);
  }
  if (found > count) {
    std::ranges::nth_element(
        places.first(found), places.begin() + static_cast<std::ptrdiff_t>(count), {},
        [&](std::uint32_t place) {
          return (-std::int64_t{magnitude_of(values[place])} * (std::int64_t{1} << 32U)) + place;
        });
  }
  return std::min(found, count);
}

}  // namespace antiphon
#endif
