// The kernels of the lossy hooks. `HookKernels` says what each is for.
#pragma once

#include "runtime/kernels/hook_kernels.hpp"
#include "runtime/kernels/portable/packs.hpp"
#include "runtime/system/hash.hpp"

#include <cmath>

namespace antiphon::portable {

inline constexpr std::size_t float_lanes = pack_bytes / sizeof(float);
using Floats = Packs<float, float_lanes>;

template <class Format>
struct RoundWithFeedback {
  [[nodiscard]] std::size_t size() const { return error.size(); }

  ANTIPHON_PORTABLE void operator()(std::size_t index) const {
    const auto gradients = gradient.load(index);
    auto errors = error.load(index);
    Pack<std::uint16_t, float_lanes> halves{};
    for (std::size_t lane = 0; lane < float_lanes; ++lane) {
      const float wanted = gradients[lane] + errors[lane];
      const float magnitude = std::abs(gradients[lane]);
      const float limit =
          magnitude <= largest ? term_limit : std::max(+largest, magnitude / divisor);
      const float share = wanted / divisor;
      halves[lane] = Format::store(std::abs(share) > limit ? std::copysign(limit, share) : share);
      const float missed = wanted - (Format::load(halves[lane]) * divisor);
      errors[lane] = is_finite(missed) ? missed : 0;
    }
    rounded.store(index, halves);
    error.store(index, errors);
  }

  Packs<std::uint16_t, float_lanes> rounded;
  Floats error;
  Packs<const float, float_lanes> gradient;
  float divisor;
  float largest;
  float term_limit;
};

struct Saturate {
  [[nodiscard]] std::size_t size() const { return count; }

  ANTIPHON_PORTABLE void operator()(std::size_t index) const {
    float value = values[index];
    if (std::abs(value) > limit && is_finite(value)) {
      const float kept = std::copysign(limit, value);
      excess[index] += value - kept;
      value = kept;
    }
    values[index] = value * factor;
  }

  float* values;
  float* excess;
  std::size_t count;
  float limit;
  float factor;
};

inline constexpr std::size_t packs_per_block = QuantisedBlock::size / float_lanes;

template <class Block>
ANTIPHON_PORTABLE auto levels_of(Block& block) {
  using Levels = Packs<std::remove_reference_t<decltype(block.levels[0])>, float_lanes>;
  return Levels(reinterpret_cast<typename Levels::Byte*>(&block.levels), QuantisedBlock::size);
}

/// A crew kernel, with a crew for each block.
struct Quantise {
  template <class Crew>
  ANTIPHON_PORTABLE void operator()(Crew& crew) const {
    const std::size_t first = crew.index * packs_per_block;
    std::uint32_t own = 0;
    for (std::size_t pack = crew.thread; pack < packs_per_block; pack += crew.size) {
      const auto numbers = values.load(first + pack);
      for (std::size_t lane = 0; lane < float_lanes; ++lane) {
        own = std::max(own, magnitude_bits(numbers[lane]));
      }
    }
    const float scale =
        std::bit_cast<float>(static_cast<std::uint32_t>(crew.max(own))) / QuantisedBlock::max_level;
    if (crew.thread == 0) {
      blocks[crew.index].scale = is_finite(scale) ? scale : canonical_nan<float>();
    }
    for (std::size_t pack = crew.thread; pack < packs_per_block; pack += crew.size) {
      const bool has_levels = scale != 0 && is_finite(scale);
      levels_of(blocks[crew.index])
          .store(pack, has_levels ? take_levels(first + pack, scale) : Levels{});
    }
  }

  using Levels = Pack<std::int8_t, float_lanes>;

  [[nodiscard]] ANTIPHON_PORTABLE Levels take_levels(std::size_t index, float scale) const {
    constexpr float rounder = QuantisedBlock::rounder;
    auto numbers = values.load(index);
    Levels levels{};
    for (std::size_t lane = 0; lane < float_lanes; ++lane) {
      // A subnormal scale can be much too small.
      const float level = std::min(
          std::max((numbers[lane] / scale) + rounder - rounder, -QuantisedBlock::max_level),
          +QuantisedBlock::max_level);
      levels[lane] = static_cast<std::int8_t>(level);
      numbers[lane] -= level * scale;
    }
    values.store(index, numbers);
    return levels;
  }

  QuantisedBlock* blocks;
  Floats values;
};

struct AddDequantised {
  [[nodiscard]] std::size_t size() const { return sum.size(); }

  ANTIPHON_PORTABLE void operator()(std::size_t index) const {
    const QuantisedBlock& block = blocks[index / packs_per_block];
    const float scale = block.scale / divisor;
    const auto levels = levels_of(block).load(index % packs_per_block);
    auto sums = sum.load(index);
    for (std::size_t lane = 0; lane < float_lanes; ++lane) {
      sums[lane] += static_cast<float>(levels[lane]) * scale;
    }
    sum.store(index, sums);
  }

  Floats sum;
  const QuantisedBlock* blocks;
  float divisor;
};

/// Takes the first of the places that `ranking` lists.
struct TakeGreatest {
  [[nodiscard]] std::size_t size() const { return count; }

  ANTIPHON_PORTABLE void operator()(std::size_t index) const {
    const float value = all[ranking[index]];
    places[index] = value != 0 ? ranking[index] : 0;
    values[index] = value != 0 ? value : 0;
  }

  std::uint32_t* places;
  float* values;
  std::size_t count;
  const std::uint32_t* ranking;
  const float* all;
};

struct ScatterAdd {
  [[nodiscard]] std::size_t size() const { return count; }

  ANTIPHON_PORTABLE void operator()(std::size_t index) const {
    // Only zeros share a place, so no two threads write one.
    if (values[index] != 0) {
      sum[std::min<std::size_t>(places[index], last_place)] += values[index] / divisor;
    }
  }

  float* sum;
  std::size_t last_place;
  const std::uint32_t* places;
  const float* values;
  std::size_t count;
  float divisor;
};

/// A kernel for one crew, by Gram-Schmidt. A thread has the same rows of every column.
struct Orthonormalise {
  template <class Crew>
  ANTIPHON_PORTABLE void operator()(Crew& crew) const {
    std::uint64_t next_seed = seed;
    for (float* column = matrix; column != matrix + (height * columns); column += height) {
      for (; !set_apart(crew, column); next_seed += height) {
        for (std::size_t row = crew.thread; row < height; row += crew.size) {
          column[row] = static_cast<float>(static_cast<std::int32_t>(scramble(next_seed + row)));
        }
      }
    }
  }

  /// Returns false if too little of `column` is left to have a direction.
  template <class Crew>
  ANTIPHON_PORTABLE bool set_apart(Crew& crew, float* column) const {
    if (const double length = normalise(crew, column); length == 0 || !is_finite(length)) {
      return false;
    }
    // Twice, since once is not enough for columns that are nearly parallel.
    for (int pass = 0; pass < 2; ++pass) {
      for (const float* earlier = matrix; earlier != column; earlier += height) {
        const auto share = static_cast<float>(dot(crew, earlier, column));
        for (std::size_t row = crew.thread; row < height; row += crew.size) {
          column[row] -= share * earlier[row];
        }
      }
    }
    return normalise(crew, column) > LowRank::least_remainder;
  }

  /// Returns the length that it had.
  template <class Crew>
  ANTIPHON_PORTABLE double normalise(Crew& crew, float* column) const {
    const double length = std::sqrt(dot(crew, column, column));
    for (std::size_t row = crew.thread; row < height; row += crew.size) {
      column[row] = static_cast<float>(column[row] / length);
    }
    return length;
  }

  /// In f64, since the square of a gradient's length need not fit f32.
  template <class Crew>
  ANTIPHON_PORTABLE double dot(Crew& crew, const float* a, const float* b) const {
    double own = 0;
    for (std::size_t row = crew.thread; row < height; row += crew.size) {
      own += double{a[row]} * b[row];
    }
    return crew.sum(own);
  }

  float* matrix;
  std::size_t height;
  std::size_t columns;
  std::uint64_t seed;
};

/// Not a product by cuBLAS: every rank must get the same bits, and this reads M only once.
struct SplitOff {
  [[nodiscard]] std::size_t size() const { return rows * columns; }

  ANTIPHON_PORTABLE void operator()(std::size_t index) const {
    const std::size_t row = index / columns;
    const std::size_t column = index % columns;
    float product = p[row] * q[column];
    for (std::size_t term = 1; term < rank; ++term) {
      product += p[(term * rows) + row] * q[(term * columns) + column];
    }
    approximation[index] = product;
    m[index] -= product;
  }

  float* approximation;
  float* m;
  const float* p;
  const float* q;
  std::size_t rows;
  std::size_t columns;
  std::size_t rank;
};

}  // namespace antiphon::portable
