#pragma once

#include <antiphon/parameter_server/optimizer.hpp>

#include <tsl/robin_set.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <deque>
#include <memory>
#include <span>
#include <vector>

namespace antiphon::ps::internal {

using RowNumber = std::uint32_t;

/// Rows of floats, found by key. The rows are numbered without gaps, and lie in slabs that never
/// move. The index holds only hashes and row numbers, and is split into many hash sets. So growth
/// never copies much at once.
class RowStore {
 public:
  static constexpr RowNumber no_row = ~RowNumber{0};
  /// A stored row begins with its key, in the space of this many floats.
  static constexpr std::size_t key_floats = sizeof(Key) / sizeof(float);

  /// The rows as they were at one moment. A row is copied when it is read or just before it
  /// changes, whichever is first.
  class Snapshot {
    friend RowStore;

    std::vector<bool> is_copied_;  ///< One for each row of the snapshot.
    RowNumber next_ = 0;           ///< All rows before this one have been copied.
    std::deque<std::vector<float>> blocks_;
  };

  explicit RowStore(std::size_t row_floats);

  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  /// The floats of a stored row, with its key.
  [[nodiscard]] std::size_t stride() const noexcept { return stride_; }
  [[nodiscard]] float* data(RowNumber row) const noexcept { return stored(row) + key_floats; }
  [[nodiscard]] Key key(RowNumber row) const noexcept { return key_of(stored(row)); }
  [[nodiscard]] static Key key_of(const float* stored_row) noexcept {
    Key key = 0;
    std::memcpy(&key, stored_row, sizeof key);
    return key;
  }
  /// A counter that the store zeroes in a new row, and otherwise leaves to its owner.
  [[nodiscard]] std::uint8_t& age(RowNumber row) const noexcept {
    return slabs_[row >> slab_shift_].ages[row & slab_mask()];
  }

  /// The row of `key`, or `no_row`.
  [[nodiscard]] RowNumber find(Key key) const;
  /// The same for many keys, whose cache misses overlap.
  [[nodiscard]] std::vector<RowNumber> find(std::span<const Key> keys) const;
  /// Adds a row for a new key. The row's floats are uninitialised.
  RowNumber insert(Key key);
  /// Removes `row`, and gives its number to the last row.
  void erase(RowNumber row);

  /// The store keeps the snapshot correct for as long as the caller holds it.
  [[nodiscard]] std::shared_ptr<Snapshot> snapshot();
  /// Must be called before `rows` are changed.
  void before_write(std::span<const RowNumber> rows);
  /// Some more stored rows of `snapshot`, in no particular order. Empty after the last.
  [[nodiscard]] std::vector<float> next_block(Snapshot& snapshot) const;

 private:
  struct Slab {
    std::unique_ptr<float[]> rows;
    std::unique_ptr<std::uint8_t[]> ages;
  };
  struct Entry {
    std::uint32_t hash;
    mutable RowNumber row;
  };
  /// Matches the entries with this hash. If `store` is set, the row's key must match too.
  struct Query {
    std::uint32_t hash;
    const RowStore* store;
    Key key;
  };
  struct Hash {
    std::size_t operator()(const auto& item) const noexcept { return item.hash; }
  };
  struct Equal {
    using is_transparent = void;
    bool operator()(Entry a, Entry b) const noexcept { return a.row == b.row; }
    bool operator()(Entry entry, const Query& query) const noexcept {
      return entry.hash == query.hash &&
             (query.store == nullptr || query.store->key(entry.row) == query.key);
    }
  };
  using Index = tsl::robin_set<Entry, Hash, Equal>;

  [[nodiscard]] RowNumber slab_mask() const noexcept { return (RowNumber{1} << slab_shift_) - 1; }
  [[nodiscard]] float* stored(RowNumber row) const noexcept {
    return &slabs_[row >> slab_shift_].rows[(row & slab_mask()) * stride_];
  }
  [[nodiscard]] const Entry* find_entry(Key key, bool compares_keys) const;
  void copy_into(Snapshot& snapshot, RowNumber row) const;

  std::size_t stride_;
  unsigned slab_shift_;  ///< A slab has two to the power of this many rows.
  std::size_t size_ = 0;
  std::vector<Slab> slabs_;
  std::vector<Index> indexes_;
  std::vector<std::weak_ptr<Snapshot>> snapshots_;
};

}  // namespace antiphon::ps::internal
