#pragma once

#include "tests/support/model.hpp"

#include <functional>
#include <vector>

// Reference implementations of the hooks, as plain loops over all ranks' data. Each formula keeps
// its own residuals from call to call.

namespace test {

/// Maps each rank's gradients to the result.
using Formula = std::function<Floats(std::vector<Floats>)>;
using Rounding = float (*)(float);

float to_f16(float value);
float to_bf16(float value);

/// Sums in the order of the pairwise tree.
Floats sum_of(std::vector<Floats> terms);
Floats mean_of(const std::vector<Floats>& terms);

Formula halves_formula(Rounding round);
Formula wrapped_formula(Rounding round, Formula inner);
Formula int8_formula();
Formula top_k_formula(std::size_t count);

/// One step of PowerSGD in f64. `input` is the mean of a matrix plus its residual. The rows of
/// `before`, the last step's result, span the warm start.
Floats power_step(const Floats& input, const Floats& before, std::size_t rows, std::size_t rank);

/// The norm of `a - b`, relative to the norm of `b`.
double distance(const Floats& a, const Floats& b);

}  // namespace test
