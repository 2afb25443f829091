// The GPU kernels of the lossy hooks. `HookKernels` documents each.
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
      const float remainder = wanted - (Format::load(halves[lane]) * divisor);
      errors[lane] = is_finite(remainder) ? remainder : 0;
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

/// A block kernel, with one thread block for each `QuantisedBlock`.
struct Quantise {
  template <class ThreadBlock>
  ANTIPHON_PORTABLE void operator()(ThreadBlock& block) const {
    const std::size_t first = block.index * packs_per_block;
    std::uint32_t own = 0;
    for (std::size_t pack = block.thread; pack < packs_per_block; pack += block.size) {
      const auto numbers = values.load(first + pack);
      for (std::size_t lane = 0; lane < float_lanes; ++lane) {
        own = std::max(own, magnitude_bits(numbers[lane]));
      }
    }
    const float scale = std::bit_cast<float>(static_cast<std::uint32_t>(block.max(own))) /
                        QuantisedBlock::max_level;
    if (block.thread == 0) {
      blocks[block.index].scale = is_finite(scale) ? scale : canonical_nan<float>();
    }
    for (std::size_t pack = block.thread; pack < packs_per_block; pack += block.size) {
      const bool has_levels = scale != 0 && is_finite(scale);
      levels_of(blocks[block.index])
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

/// Gathers the values at the first `count` indices of `ranking`.
struct TakeGreatest {
  [[nodiscard]] std::size_t size() const { return count; }

  ANTIPHON_PORTABLE void operator()(std::size_t index) const {
    const float value = all[ranking[index]];
    indices[index] = value != 0 ? ranking[index] : 0;
    values[index] = value != 0 ? value : 0;
  }

  std::uint32_t* indices;
  float* values;
  std::size_t count;
  const std::uint32_t* ranking;
  const float* all;
};

struct ScatterAdd {
  [[nodiscard]] std::size_t size() const { return count; }

  ANTIPHON_PORTABLE void operator()(std::size_t index) const {
    // Only zeros share an index, so no two threads write the same element.
    if (values[index] != 0) {
      sum[std::min<std::size_t>(indices[index], last_index)] += values[index] / divisor;
    }
  }

  float* sum;
  std::size_t last_index;
  const std::uint32_t* indices;
  const float* values;
  std::size_t count;
  float divisor;
};

/// Gram-Schmidt, in one thread block. Each thread handles the same rows of every column.
struct Orthonormalise {
  template <class ThreadBlock>
  ANTIPHON_PORTABLE void operator()(ThreadBlock& block) const {
    std::uint64_t next_seed = seed;
    for (float* column = matrix; column != matrix + (height * columns); column += height) {
      for (; !orthogonalise(block, column); next_seed += height) {
        for (std::size_t row = block.thread; row < height; row += block.size) {
          column[row] = static_cast<float>(static_cast<std::int32_t>(splitmix64(next_seed + row)));
        }
      }
    }
  }

  /// Makes `column` a unit vector that is orthogonal to the earlier columns. Returns false if the
  /// column is zero, not finite or linearly dependent.
  template <class ThreadBlock>
  ANTIPHON_PORTABLE bool orthogonalise(ThreadBlock& block, float* column) const {
    if (const double length = normalise(block, column); length == 0 || !is_finite(length)) {
      return false;
    }
    // Twice, since once is not enough for columns that are nearly parallel.
    for (int pass = 0; pass < 2; ++pass) {
      for (const float* earlier = matrix; earlier != column; earlier += height) {
        const auto share = static_cast<float>(dot(block, earlier, column));
        for (std::size_t row = block.thread; row < height; row += block.size) {
          column[row] -= share * earlier[row];
        }
      }
    }
    return normalise(block, column) > LowRank::min_remaining_norm;
  }

  /// Returns the column's previous norm.
  template <class ThreadBlock>
  ANTIPHON_PORTABLE double normalise(ThreadBlock& block, float* column) const {
    const double length = std::sqrt(dot(block, column, column));
    for (std::size_t row = block.thread; row < height; row += block.size) {
      column[row] = static_cast<float>(column[row] / length);
    }
    return length;
  }

  /// Uses f64, since a gradient's squared norm may overflow f32.
  template <class ThreadBlock>
  ANTIPHON_PORTABLE double dot(ThreadBlock& block, const float* a, const float* b) const {
    double own = 0;
    for (std::size_t row = block.thread; row < height; row += block.size) {
      own += double{a[row]} * b[row];
    }
    return block.sum(own);
  }

  float* matrix;
  std::size_t height;
  std::size_t columns;
  std::uint64_t seed;
};

/// Does not use cuBLAS, because every rank must get the same bits, and this kernel reads M only
/// once.
struct SubtractApproximation {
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
