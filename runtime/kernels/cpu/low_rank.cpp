// The host's kernels for PowerSGD.

#include "runtime/kernels/cpu/hook_kernels.hpp"
#include "runtime/kernels/float_mode.hpp"
#include "runtime/system/hash.hpp"

#define EIGEN_NO_MALLOC
#include <Eigen/Core>

#include <cmath>

// Products are computed one row of M at a time, so each reads M once. Eigen's matrix product would
// allocate, and its order of summation depends on the cache sizes, which may differ between ranks.

namespace antiphon {
namespace {

using Eigen::Index;
using Columns = Eigen::Map<Eigen::MatrixXf>;

Columns columns_of(const Buffer& data, std::size_t height) {
  return {static_cast<float*>(data.data()), static_cast<Index>(height),
          static_cast<Index>(data.count() / height)};
}

/// Returns the column's previous norm. It uses f64, since a gradient's squared norm may overflow
/// f32.
double normalise(Columns::ColXpr column) {
  const double length = column.cast<double>().norm();
  column = (column.cast<double>() / length).cast<float>();
  return length;
}

/// Makes column `index` a unit vector that is orthogonal to the earlier columns. Returns false if
/// the column is zero, not finite or linearly dependent.
bool orthogonalise(Columns& matrix, Index index) {
  if (!std::isnormal(normalise(matrix.col(index)))) {
    return false;
  }
  // Gram-Schmidt, twice, since once is not enough for columns that are nearly parallel.
  for (int pass = 0; pass < 2; ++pass) {
    for (Index earlier = 0; earlier < index; ++earlier) {
      matrix.col(index) -= matrix.col(earlier).dot(matrix.col(index)) * matrix.col(earlier);
    }
  }
  return normalise(matrix.col(index)) > LowRank::min_remaining_norm;
}

void orthonormalise(Columns matrix, std::uint64_t seed) {
  for (Index index = 0; index < matrix.cols(); ++index) {
    while (!orthogonalise(matrix, index)) {
      for (float& element : matrix.col(index)) {
        element = static_cast<float>(static_cast<std::int32_t>(splitmix64(seed++)));
      }
    }
  }
}

}  // namespace

void CpuHookKernels::find_p(const LowRank& matrix, std::uint64_t seed) const {
  const auto& [rows, columns, m, p, q] = matrix;
  const DefaultFloatMode mode;
  const Columns rows_of_m = columns_of(m, columns);
  const Columns right = columns_of(q, columns);
  Columns left = columns_of(p, rows);
  orthonormalise(right, seed);
  for (Index row = 0; row < left.rows(); ++row) {
    for (Index index = 0; index < left.cols(); ++index) {
      left(row, index) = rows_of_m.col(row).dot(right.col(index));
    }
  }
}

void CpuHookKernels::find_q(const LowRank& matrix, std::uint64_t seed) const {
  const auto& [rows, columns, m, p, q] = matrix;
  const DefaultFloatMode mode;
  const Columns rows_of_m = columns_of(m, columns);
  const Columns left = columns_of(p, rows);
  Columns right = columns_of(q, columns);
  orthonormalise(left, seed);
  right.setZero();
  for (Index row = 0; row < left.rows(); ++row) {
    for (Index index = 0; index < left.cols(); ++index) {
      right.col(index) += left(row, index) * rows_of_m.col(row);
    }
  }
}

void CpuHookKernels::subtract_approximation(const LowRank& matrix,
                                            const Buffer& approximation) const {
  const auto& [rows, columns, m, p, q] = matrix;
  const DefaultFloatMode mode;
  const Columns left = columns_of(p, rows);
  const Columns right = columns_of(q, columns);
  Columns rows_of_m = columns_of(m, columns);
  Columns result = columns_of(approximation, columns);
  for (Index row = 0; row < left.rows(); ++row) {
    result.col(row) = left(row, 0) * right.col(0);
    for (Index index = 1; index < left.cols(); ++index) {
      result.col(row) += left(row, index) * right.col(index);
    }
    rows_of_m.col(row) -= result.col(row);
  }
}

}  // namespace antiphon
