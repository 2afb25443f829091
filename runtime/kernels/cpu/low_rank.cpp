#include "runtime/kernels/cpu/low_rank.hpp"

#include "runtime/kernels/float_mode.hpp"
#include "runtime/system/hash.hpp"

#define EIGEN_NO_MALLOC
#include <Eigen/Core>

#include <cmath>

// Products go a row of M at a time, so each reads M once. Eigen's own would allocate, and block
// their sums by the size of the caches, which ranks need not share.

namespace antiphon {
namespace {

using Eigen::Index;
using Columns = Eigen::Map<Eigen::MatrixXf>;

Columns columns_of(const Buffer& data, std::size_t height) {
  return {static_cast<float*>(data.data()), static_cast<Index>(height),
          static_cast<Index>(data.count() / height)};
}

/// Returns the length that it had. In f64, since the square of a gradient's need not fit f32.
double normalise(Columns::ColXpr column) {
  const double length = column.cast<double>().norm();
  column = (column.cast<double>() / length).cast<float>();
  return length;
}

/// Returns false if too little of column `index` is left to have a direction.
bool set_apart(Columns& matrix, Index index) {
  if (!std::isnormal(normalise(matrix.col(index)))) {
    return false;
  }
  // Gram-Schmidt, twice, since once is not enough for columns that are nearly parallel.
  for (int pass = 0; pass < 2; ++pass) {
    for (Index earlier = 0; earlier < index; ++earlier) {
      matrix.col(index) -= matrix.col(earlier).dot(matrix.col(index)) * matrix.col(earlier);
    }
  }
  return normalise(matrix.col(index)) > LowRank::least_remainder;
}

void orthonormalise(Columns matrix, std::uint64_t seed) {
  for (Index index = 0; index < matrix.cols(); ++index) {
    while (!set_apart(matrix, index)) {
      for (float& element : matrix.col(index)) {
        element = static_cast<float>(static_cast<std::int32_t>(scramble(seed++)));
      }
    }
  }
}

}  // namespace

void cpu::find_p(const LowRank& matrix, std::uint64_t seed) {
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

void cpu::find_q(const LowRank& matrix, std::uint64_t seed) {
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

void cpu::split_off(const LowRank& matrix, const Buffer& approximation) {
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
