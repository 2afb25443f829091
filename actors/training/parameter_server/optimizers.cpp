// The built-in optimisers. This file is compiled with -fno-math-errno, so that its loops vectorise.

#include <antiphon/error.hpp>
#include <antiphon/parameter_server/optimizer.hpp>

#include <fmt/format.h>

#include <cmath>

namespace antiphon::ps {
namespace {

void require_setting(bool is_valid, const char* operation, const char* reason) {
  if (!is_valid) {
    throw Error(ErrorCode::invalid_argument, operation, reason);
  }
}

void check_learning_rate(const char* operation, float learning_rate) {
  require_setting(std::isfinite(learning_rate) && learning_rate >= 0, operation,
                  "`learning_rate` must be finite and not negative");
}

void check_epsilon(const char* operation, float epsilon) {
  require_setting(std::isfinite(epsilon) && epsilon > 0, operation,
                  "`epsilon` must be finite and positive");
}

}  // namespace

Optimizer sgd(float learning_rate) {
  check_learning_rate("ps::sgd", learning_rate);
  const auto update = [learning_rate](const Rows& rows) {
    const float rate = learning_rate;
    float* values = rows.values.data();
    const float* gradients = rows.gradients.data();
    for (std::size_t i = 0; i < rows.values.size(); ++i) {
      values[i] -= rate * gradients[i];
    }
  };
  return {.name = "sgd",
          .update = update,
          .in_place = true,
          .settings = fmt::format("learning_rate = {}", learning_rate)};
}

// The state is the sum of each value's squared gradients.
Optimizer adagrad(float learning_rate, float epsilon) {
  check_learning_rate("ps::adagrad", learning_rate);
  check_epsilon("ps::adagrad", epsilon);
  const auto update = [learning_rate, epsilon](const Rows& rows) {
    const float rate = learning_rate;
    const float floor = epsilon;
    float* values = rows.values.data();
    float* sums = rows.state.data();
    const float* gradients = rows.gradients.data();
    for (std::size_t i = 0; i < rows.values.size(); ++i) {
      const float gradient = gradients[i];
      const float sum = sums[i] + (gradient * gradient);
      sums[i] = sum;
      values[i] -= rate * gradient / (std::sqrt(sum) + floor);
    }
  };
  return {.name = "adagrad",
          .state_per_value = 1,
          .update = update,
          .in_place = true,
          .settings = fmt::format("learning_rate = {}, epsilon = {}", learning_rate, epsilon)};
}

// A row's state is its first moments, its second moments, and its number of steps.
Optimizer adam(float learning_rate, float beta1, float beta2, float epsilon) {
  check_learning_rate("ps::adam", learning_rate);
  check_epsilon("ps::adam", epsilon);
  require_setting(beta1 >= 0 && beta1 < 1 && beta2 >= 0 && beta2 < 1, "ps::adam",
                  "`beta1` and `beta2` must be at least 0 and less than 1");
  const auto update = [learning_rate, beta1, beta2, epsilon](const Rows& rows) {
    // Local copies cannot alias the rows.
    const float decay1 = beta1;
    const float decay2 = beta2;
    const float floor = epsilon;
    const std::size_t width = rows.width;
    for (std::size_t row = 0; row < rows.keys.size(); ++row) {
      float* values = &rows.values[row * width];
      const float* gradients = &rows.gradients[row * width];
      float* firsts = &rows.state[row * ((2 * width) + 1)];
      float* seconds = firsts + width;
      const double steps = ++seconds[width];
      const auto rate = static_cast<float>(learning_rate / (1 - std::pow(double{decay1}, steps)));
      const auto scale = static_cast<float>(1 / std::sqrt(1 - std::pow(double{decay2}, steps)));
      for (std::size_t i = 0; i < width; ++i) {
        const float gradient = gradients[i];
        const float first = (decay1 * firsts[i]) + ((1 - decay1) * gradient);
        const float second = (decay2 * seconds[i]) + ((1 - decay2) * gradient * gradient);
        firsts[i] = first;
        seconds[i] = second;
        values[i] -= rate * first / ((std::sqrt(second) * scale) + floor);
      }
    }
  };
  return {.name = "adam",
          .state_per_value = 2,
          .state_per_row = 1,
          .update = update,
          .in_place = true,
          .settings = fmt::format("learning_rate = {}, beta1 = {}, beta2 = {}, epsilon = {}",
                                  learning_rate, beta1, beta2, epsilon)};
}

}  // namespace antiphon::ps
