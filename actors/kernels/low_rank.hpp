#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace antiphon {

/// A row-major matrix M in host memory, and the factors of its approximation P Qᵀ, whose columns
/// are contiguous, and fewer than M's rows and columns. Nothing here allocates, and the bits are
/// the same on every processor of one architecture.
struct LowRank {
  std::size_t rows = 0;
  std::size_t columns = 0;
  std::span<float> m;
  std::span<float> p;
  std::span<float> q;

  // Each of these two first makes the columns of the factor that it reads orthonormal. One that is
  // zero, not finite, or a combination of the earlier ones is drawn from `seed` instead.

  /// P = M Q
  void find_p(std::uint64_t seed) const;
  /// Q = Mᵀ P
  void find_q(std::uint64_t seed) const;

  /// Writes P Qᵀ to `approximation`, and takes it from M.
  void split_off(std::span<float> approximation) const;
};

}  // namespace antiphon
