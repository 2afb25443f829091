#include "tests/support/hook_formulas.hpp"

#include <cmath>
#include <numeric>

namespace test {
namespace {

using Vector = std::vector<double>;
using Matrix = std::vector<Vector>;

void add(Floats& sum, const Floats& term) {
  sum.resize(term.size());
  std::ranges::transform(sum, term, sum.begin(), std::plus());
}

/// Adds each rank's gradients to its residual, and replaces the gradients by the part that
/// `take(error)` removes from the residual.
template <class Take>
void feed_back(std::vector<Floats>& errors, std::vector<Floats>& gradients, Take take) {
  errors.resize(gradients.size());
  for (std::size_t rank = 0; rank < gradients.size(); ++rank) {
    add(errors[rank], gradients[rank]);
    gradients[rank] = take(errors[rank]);
  }
}

Floats take_rounded(Floats& error, Rounding round, float divisor) {
  Floats taken;
  for (float& value : error) {
    taken.push_back(round(value / divisor));
    value -= taken.back() * divisor;
  }
  return taken;
}

/// Gives the quantised values, each with its scale divided by `divisor`.
Floats take_quantised(Floats& error, float divisor) {
  Floats taken;
  for (std::size_t first = 0; first < error.size(); first += 256) {
    const auto block =
        std::span(error).subspan(first, std::min<std::size_t>(256, error.size() - first));
    const float scale =
        std::abs(std::ranges::max(block, {}, [](float value) { return std::abs(value); })) / 127;
    for (float& value : block) {
      const float level = scale > 0 ? std::nearbyint(value / scale) : 0;
      taken.push_back(level * (scale / divisor));
      value -= level * scale;
    }
  }
  return taken;
}

double dot(const Vector& a, const Vector& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

/// `rank` orthonormal vectors that span the dominant subspace of `vectors`.
Matrix basis_of(Matrix vectors, std::size_t rank) {
  Matrix basis;
  while (basis.size() < rank) {
    Vector unit = std::ranges::max(vectors, {}, [](const Vector& each) { return dot(each, each); });
    const double length = std::sqrt(dot(unit, unit));
    std::ranges::for_each(unit, [&](double& each) { each /= length; });
    for (Vector& vector : vectors) {
      const double along = dot(vector, unit);
      std::ranges::transform(vector, unit, vector.begin(),
                             [&](double own, double part) { return own - (along * part); });
    }
    basis.push_back(unit);
  }
  return basis;
}

Matrix rows_of(const Floats& flat, std::size_t rows) {
  Matrix matrix(rows);
  for (std::size_t index = 0; index < flat.size(); ++index) {
    matrix[index / (flat.size() / rows)].push_back(flat[index]);
  }
  return matrix;
}

}  // namespace

float to_f16(float value) { return antiphon::Float16(value); }
float to_bf16(float value) { return antiphon::BFloat16(value); }

Floats sum_of(std::vector<Floats> terms) {
  for (std::size_t gap = 1; gap < terms.size(); gap *= 2) {
    for (std::size_t left = 0; left + gap < terms.size(); left += 2 * gap) {
      add(terms[left], terms[left + gap]);
    }
  }
  return terms.front();
}

Floats mean_of(const std::vector<Floats>& terms) {
  Floats mean = sum_of(terms);
  std::ranges::for_each(mean, [&](float& each) { each /= static_cast<float>(terms.size()); });
  return mean;
}

Formula halves_formula(Rounding round) {
  return [round, errors = std::vector<Floats>()](std::vector<Floats> gradients) mutable {
    const auto ranks = static_cast<float>(gradients.size());
    feed_back(errors, gradients, [&](Floats& error) { return take_rounded(error, round, ranks); });
    Floats sum = sum_of(gradients);
    std::ranges::transform(sum, sum.begin(), round);
    return sum;
  };
}

Formula wrapped_formula(Rounding round, Formula inner) {
  return [round, inner = std::move(inner),
          errors = std::vector<Floats>()](std::vector<Floats> gradients) mutable {
    feed_back(errors, gradients, [&](Floats& error) { return take_rounded(error, round, 1); });
    Floats result = inner(gradients);
    std::ranges::transform(result, result.begin(), round);
    return result;
  };
}

Formula int8_formula() {
  return [errors = std::vector<Floats>(), mean = Floats()](std::vector<Floats> gradients) mutable {
    const auto ranks = static_cast<float>(gradients.size());
    feed_back(errors, gradients, [&](Floats& error) { return take_quantised(error, ranks); });
    std::ranges::for_each(gradients, [&](const Floats& term) { add(mean, term); });
    return take_quantised(mean, 1);
  };
}

Formula top_k_formula(std::size_t count) {
  return [count, errors = std::vector<Floats>()](std::vector<Floats> gradients) mutable {
    const auto ranks = static_cast<float>(gradients.size());
    feed_back(errors, gradients, [&](Floats& error) {
      std::vector<std::size_t> order(error.size());
      std::iota(order.begin(), order.end(), 0);
      std::ranges::sort(
          order, {}, [&](std::size_t place) { return std::pair(-std::abs(error[place]), place); });
      Floats taken(error.size());
      for (const std::size_t place : std::span(order).first(count)) {
        taken[place] = std::exchange(error[place], 0) / ranks;
      }
      return taken;
    });
    Floats sum;
    std::ranges::for_each(gradients, [&](const Floats& term) { add(sum, term); });
    return sum;
  };
}

Floats power_step(const Floats& input, const Floats& before, std::size_t rows, std::size_t rank) {
  const Matrix m = rows_of(input, rows);
  Matrix p;
  for (const Vector& q : basis_of(rows_of(before, rows), rank)) {
    p.emplace_back(rows);
    std::ranges::transform(m, p.back().begin(), [&](const Vector& row) { return dot(row, q); });
  }
  const std::size_t columns = input.size() / rows;
  Vector result(input.size());
  for (const Vector& unit : basis_of(p, rank)) {
    for (std::size_t column = 0; column < columns; ++column) {
      double q = 0;
      for (std::size_t row = 0; row < rows; ++row) {
        q += m[row][column] * unit[row];
      }
      for (std::size_t row = 0; row < rows; ++row) {
        result[(row * columns) + column] += unit[row] * q;
      }
    }
  }
  return {result.begin(), result.end()};
}

double distance(const Floats& a, const Floats& b) {
  const Vector whole(b.begin(), b.end());
  Vector difference(whole.size());
  std::ranges::transform(a, whole, difference.begin(), std::minus());
  return std::sqrt(dot(difference, difference) / dot(whole, whole));
}

}  // namespace test
