#pragma once

#include <antiphon/export.hpp>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>

namespace antiphon::ps {

/// Names a row of a sparse table. Programs may use every 64-bit value.
using Key = std::uint64_t;

/// The rows that an optimiser is to update. Each span is row-major, with one row for each key.
struct Rows {
  /// No key occurs twice. A dense table is cut into numbered rows of at most 256 values, and its
  /// last row is padded with zeros.
  std::span<const Key> keys;
  std::size_t width = 0;  ///< Of a row of `values` and of `gradients`.
  std::span<float> values;
  std::span<const float> gradients;
  /// `width * state_per_value + state_per_row` floats for each row. They are zero in a new row.
  std::span<float> state;
};

// NOLINTBEGIN(readability-redundant-member-init): as in options.hpp
/// An update rule. Use `sgd`, `adagrad` or `adam`, or fill in the fields.
struct Optimizer {
  /// Is stored in checkpoints. A checkpoint that was written with another name is refused.
  std::string name{};
  std::size_t state_per_value = 0;
  std::size_t state_per_row = 0;
  /// Changes `values` and `state`. It runs in the server's handlers, one call at a time, and must
  /// not call the server. Each replica calls it, so the same input must give the same result.
  std::function<void(const Rows&)> update{};
  /// Saves copying the rows of each push: `update` gets the table's own rows one by one, and must
  /// not throw. If false, `update` gets a copy of all the rows of a push, and if it throws, the
  /// push fails and changes no value.
  bool in_place = false;
  /// Any text, such as "learning_rate = 0.1", that must be equal on all shards and replicas. It is
  /// not stored in checkpoints, so training may resume with other settings.
  std::string settings{};
};
// NOLINTEND(readability-redundant-member-init)

/// @name The built-in optimisers
/// These throw `ErrorCode::invalid_argument` for a setting that is out of range. As with PyTorch's
/// sparse gradients, a row's state changes only when that row gets a gradient.

/// `value -= learning_rate * gradient`.
[[nodiscard]] ANTIPHON_API Optimizer sgd(float learning_rate);
/// The formula of `torch.optim.Adagrad`.
[[nodiscard]] ANTIPHON_API Optimizer adagrad(float learning_rate, float epsilon = 1e-10F);
/// The formula of `torch.optim.Adam`. Each row counts its own steps for the bias correction.
[[nodiscard]] ANTIPHON_API Optimizer adam(float learning_rate, float beta1 = 0.9F,
                                          float beta2 = 0.999F, float epsilon = 1e-8F);

}  // namespace antiphon::ps
