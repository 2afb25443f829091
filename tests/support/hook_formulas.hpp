#pragma once

#include "tests/support/model.hpp"

#include <functional>
#include <vector>

// What the hooks are meant to compute, in plain loops over all ranks' data. Each formula keeps its
// own errors from call to call.

namespace test {

/// From each rank's gradients to the result.
using Formula = std::function<Floats(std::vector<Floats>)>;
using Rounding = float (*)(float);

float to_f16(float value);
float to_bf16(float value);

/// In the order of the pairwise tree.
Floats sum_of(std::vector<Floats> terms);
Floats mean_of(const std::vector<Floats>& terms);

Formula halves_formula(Rounding round);
Formula wrapped_formula(Rounding round, Formula inner);
Formula int8_formula();
Formula top_k_formula(std::size_t count);

/// One step of PowerSGD in f64, on the mean `input` of a matrix with its error, whose last result
/// was `before`: the rows of that span the warm start.
Floats power_step(const Floats& input, const Floats& before, std::size_t rows, std::size_t rank);

/// The length of `a - b`, as a share of that of `b`.
double distance(const Floats& a, const Floats& b);

}  // namespace test
