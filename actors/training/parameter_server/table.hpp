#pragma once

#include <antiphon/parameter_server/table.hpp>

#include "actors/training/parameter_server/protocol.hpp"
#include "actors/training/parameter_server/push_history.hpp"
#include "actors/training/parameter_server/row_store.hpp"

#include <cstddef>
#include <span>
#include <vector>

namespace antiphon::ps::internal {

/// One worker's gradients. `keys` is empty for a dense table.
struct Push {
  Progress progress;
  std::span<const Key> keys;
  std::span<const float> gradients;
};

/// One shard's part of a table. A row holds its values, and then its optimiser state.
class Table {
 public:
  /// `options` must outlive the table.
  Table(const TableOptions& options, int shard, int shards);

  [[nodiscard]] const TableOptions& options() const noexcept { return *options_; }
  [[nodiscard]] bool is_dense() const noexcept { return options_->size > 0; }
  [[nodiscard]] std::size_t state_floats() const noexcept { return state_floats_; }
  /// How many values belong to `keys`, which are ignored for a dense table.
  [[nodiscard]] std::size_t value_count(std::span<const Key> keys) const noexcept {
    return is_dense() ? dense_.count : keys.size() * width_;
  }
  [[nodiscard]] RowStore& rows() noexcept { return rows_; }
  [[nodiscard]] PushHistory& history() noexcept { return history_; }

  void pull(std::span<const Key> keys, std::span<float> values);
  void lookup(std::span<const Key> keys, std::span<float> values) const;
  /// Runs the optimiser once, on the mean of `pushes`, and adds them to the history. If it throws,
  /// no value has changed.
  void apply(std::span<const Push> pushes);
  /// Takes those of the stored rows that belong to this shard. Returns how many it was given.
  std::size_t restore(std::span<const float> stored_rows);

  void erase(std::span<const Key> keys);
  /// Ages some more rows, and adds the keys of those that are too old to `expired`. Returns whether
  /// the sweep over all rows is complete. A row expires after `sweeps_per_max_age` whole periods.
  bool sweep(std::vector<Key>& expired);
  static constexpr int sweeps_per_max_age = 4;

 private:
  struct Gradients;

  [[nodiscard]] bool holds(Key key) const noexcept;
  void initialize(Key key, std::span<float> values) const;
  RowNumber create(Key key);
  /// Calls `use(row, offset, count)` for each row of a pull or a push, which it creates if need be.
  /// `offset` and `count` give the row's floats in that call's values or gradients.
  void use_rows(std::span<const Key> keys, auto use);
  [[nodiscard]] Gradients merge(std::span<const Push> pushes);
  void update_in_place(const Gradients& gradients);
  void update_copies(const Gradients& gradients);

  const TableOptions* options_;
  int shard_;
  int shards_;
  DensePart dense_;
  std::size_t width_;
  std::size_t state_floats_;
  RowStore rows_;
  PushHistory history_;
  std::vector<float> new_row_;
  std::size_t unswept_ = 0;  ///< The current sweep goes downwards, and has this many rows left.
};

}  // namespace antiphon::ps::internal
