#include "actors/training/parameter_server/table.hpp"

#include "runtime/system/hash.hpp"

#include <fmt/format.h>
#include <tsl/robin_map.h>

#include <algorithm>
#include <exception>
#include <functional>

namespace antiphon::ps::internal {
namespace {

// One slice of a sweep, which holds the server's lock.
constexpr std::size_t max_swept_rows = std::size_t{1} << 18U;
constexpr std::size_t max_expired_rows = 2048;

struct RowHash {
  std::size_t operator()(RowNumber row) const noexcept { return mix_bits(row); }
};

/// Calls a user's function. Any exception becomes `ErrorCode::exception`, since a worker would take
/// some other codes as a reason to repeat its call.
void call_user(const char* what, const std::string& table, const auto& function) {
  try {
    function();
  } catch (...) {
    fail(ErrorCode::exception, fmt::format("the {} of table \"{}\" has failed: {}", what, table,
                                           Error::from(std::current_exception()).reason()));
  }
}

}  // namespace

/// One gradient for each of some distinct rows.
struct Table::Gradients {
  struct Source {
    const float* in_request;  ///< Null if the gradient is in `sums`.
    std::size_t offset;
  };

  [[nodiscard]] const float* of(std::size_t i) const noexcept {
    return sources[i].in_request != nullptr ? sources[i].in_request : &sums[sources[i].offset];
  }
  /// Moves gradient `i` into `sums`, where it can be changed. The request has `count` of its
  /// floats.
  float* own(std::size_t i, std::size_t count, std::size_t width) {
    Source& source = sources[i];
    if (source.in_request != nullptr) {
      source.offset = sums.size();
      sums.insert(sums.end(), source.in_request, source.in_request + count);
      sums.resize(source.offset + width);
      source.in_request = nullptr;
    }
    return &sums[source.offset];
  }

  std::vector<RowNumber> rows;
  std::vector<Source> sources;
  std::vector<float> sums;
};

Table::Table(const TableOptions& options, int shard, int shards)
    : options_(&options),
      shard_(shard),
      shards_(shards),
      dense_(is_dense() ? DensePart(options.size, shard, shards) : DensePart()),
      width_(is_dense() ? dense_.width : options.width),
      state_floats_((width_ * options.optimizer.state_per_value) + options.optimizer.state_per_row),
      rows_(width_ + state_floats_) {
  std::vector<float> initial;
  if (dense_.rows > 0 && options.initializer) {
    initial.resize(options.size);
    initialize(0, initial);
  }
  for (Key key = dense_.first_row; key < dense_.first_row + dense_.rows; ++key) {
    float* row = rows_.data(rows_.insert(key));
    std::fill_n(row, width_ + state_floats_, 0.0F);
    if (!initial.empty()) {
      std::copy_n(&initial[key * width_], std::min(width_, initial.size() - (key * width_)), row);
    }
  }
}

bool Table::holds(Key key) const noexcept {
  return is_dense() ? key - dense_.first_row < dense_.rows : shard_of(key, shards_) == shard_;
}

void Table::initialize(Key key, std::span<float> values) const {
  std::ranges::fill(values, 0.0F);
  if (options_->initializer) {
    call_user("initializer", options_->name, [&] { options_->initializer(key, values); });
  }
}

RowNumber Table::create(Key key) {
  // If the initialiser throws, there must be no row.
  new_row_.resize(width_ + state_floats_);
  initialize(key, std::span(new_row_).first(width_));
  const RowNumber row = rows_.insert(key);
  std::ranges::copy(new_row_, rows_.data(row));
  return row;
}

void Table::use_rows(std::span<const Key> keys, auto use) {
  if (is_dense()) {
    for (RowNumber row = 0; row < dense_.rows; ++row) {
      use(row, row * width_, std::min(width_, dense_.count - (row * width_)));
    }
    return;
  }
  const bool has_ages = options_->max_age != no_timeout;
  rows_.find_each(keys, [&](std::size_t i, RowNumber found) {
    const RowNumber row = found == RowStore::no_row ? create(keys[i]) : found;
    if (has_ages) {
      rows_.age(row) = 0;
    }
    use(row, i * width_, width_);
  });
}

void Table::pull(std::span<const Key> keys, std::span<float> values) {
  use_rows(keys, [&](RowNumber row, std::size_t offset, std::size_t count) {
    std::copy_n(rows_.data(row), count, &values[offset]);
  });
}

void Table::lookup(std::span<const Key> keys, std::span<float> values) const {
  rows_.find_each(keys, [&](std::size_t i, RowNumber row) {
    if (row == RowStore::no_row) {
      initialize(keys[i], values.subspan(i * width_, width_));
    } else {
      std::copy_n(rows_.data(row), width_, &values[i * width_]);
    }
  });
}

Table::Gradients Table::merge(std::span<const Push> pushes) {
  Gradients merged;
  const std::size_t expected = is_dense() ? dense_.rows : pushes.front().keys.size();
  merged.rows.reserve(expected);
  merged.sources.reserve(expected);
  tsl::robin_map<RowNumber, RowNumber, RowHash> positions(4 * expected);
  for (const Push& push : pushes) {
    use_rows(push.keys, [&](RowNumber row, std::size_t offset, std::size_t count) {
      const float* gradient = &push.gradients[offset];
      const auto [position, is_first] =
          positions.try_emplace(row, static_cast<RowNumber>(merged.rows.size()));
      if (is_first) {
        merged.rows.push_back(row);
        merged.sources.push_back({gradient, 0});
        if (count < width_ || pushes.size() > 1) {
          merged.own(position->second, count, width_);
        }
      } else {
        float* sum = merged.own(position->second, count, width_);
        std::transform(sum, sum + count, gradient, sum, std::plus());
      }
    });
  }
  if (pushes.size() > 1) {
    const auto divisor = static_cast<float>(pushes.size());
    for (float& sum : merged.sums) {
      sum /= divisor;
    }
  }
  return merged;
}

void Table::apply(std::span<const Push> pushes) {
  const Gradients gradients = merge(pushes);
  rows_.before_write(gradients.rows);
  if (!gradients.rows.empty()) {
    call_user("optimizer", options_->name, [&] {
      options_->optimizer.in_place ? update_in_place(gradients) : update_copies(gradients);
    });
  }
  for (const Push& push : pushes) {
    history_.add(push.progress);
  }
}

void Table::update_in_place(const Gradients& gradients) {
  for (std::size_t i = 0; i < gradients.rows.size(); ++i) {
    const Key key = rows_.key(gradients.rows[i]);
    float* row = rows_.data(gradients.rows[i]);
    options_->optimizer.update({.keys = {&key, 1},
                                .width = width_,
                                .values = {row, width_},
                                .gradients = {gradients.of(i), width_},
                                .state = {row + width_, state_floats_}});
  }
}

void Table::update_copies(const Gradients& gradients) {
  const std::size_t count = gradients.rows.size();
  std::vector<Key> keys(count);
  std::vector<float> values(count * width_);
  std::vector<float> gathered(count * width_);
  std::vector<float> state(count * state_floats_);
  for (std::size_t i = 0; i < count; ++i) {
    const float* row = rows_.data(gradients.rows[i]);
    keys[i] = rows_.key(gradients.rows[i]);
    std::copy_n(row, width_, &values[i * width_]);
    std::copy_n(gradients.of(i), width_, &gathered[i * width_]);
    std::copy_n(row + width_, state_floats_, state.data() + (i * state_floats_));
  }
  options_->optimizer.update({keys, width_, values, gathered, state});
  for (std::size_t i = 0; i < count; ++i) {
    float* row = rows_.data(gradients.rows[i]);
    std::copy_n(&values[i * width_], width_, row);
    std::copy_n(state.data() + (i * state_floats_), state_floats_, row + width_);
  }
}

std::size_t Table::restore(std::span<const float> stored_rows) {
  const std::size_t stride = rows_.stride();
  if (stored_rows.size() % stride != 0) {
    fail(ErrorCode::mismatch, "a record ends in the middle of a row");
  }
  for (std::size_t offset = 0; offset < stored_rows.size(); offset += stride) {
    const float* stored = &stored_rows[offset];
    if (const Key key = RowStore::key_of(stored); holds(key)) {
      const RowNumber row = rows_.find(key);
      std::copy(stored + RowStore::key_floats, stored + stride,
                rows_.data(row == RowStore::no_row ? rows_.insert(key) : row));
    }
  }
  return stored_rows.size() / stride;
}

void Table::erase(std::span<const Key> keys) {
  for (const Key key : keys) {
    if (const RowNumber row = rows_.find(key); row != RowStore::no_row && !is_dense()) {
      rows_.erase(row);
    }
  }
}

// The sweep goes downwards because erasing a row moves the last row, which has then been swept.
bool Table::sweep(std::vector<Key>& expired) {
  if (unswept_ == 0) {
    unswept_ = rows_.size();
  }
  const std::size_t end = unswept_ - std::min(unswept_, max_swept_rows);
  while (unswept_ > end && expired.size() < max_expired_rows) {
    const auto row = static_cast<RowNumber>(--unswept_);
    if (++rows_.age(row) > sweeps_per_max_age) {
      expired.push_back(rows_.key(row));
    }
  }
  return unswept_ == 0;
}

}  // namespace antiphon::ps::internal
