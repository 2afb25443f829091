#pragma once

#include <antiphon/parameter_server/optimizer.hpp>

#include <tsl/robin_set.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <deque>
#include <memory>
#include <optional>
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
  /// Calls `visit(i, find(keys[i]))` for each key, while later rows are being prefetched. `visit`
  /// may insert rows.
  void find_each(std::span<const Key> keys, auto visit) const {
    const std::vector<RowNumber> guesses = find_by_hash(keys);
    for (std::size_t i = 0; i < std::min(prefetch_distance, keys.size()); ++i) {
      prefetch(guesses[i]);
    }
    for (std::size_t i = 0; i < keys.size(); ++i) {
      if (i + prefetch_distance < keys.size()) {
        prefetch(guesses[i + prefetch_distance]);
      }
      const RowNumber row = guesses[i];
      visit(i, row != no_row && key(row) == keys[i] ? row : find(keys[i]));
    }
  }
  /// Adds a row for a new key. The row's floats are uninitialised.
  RowNumber insert(Key key);
  /// Removes `row`, and gives its number to the last row.
  void erase(RowNumber row);

  /// The store keeps the snapshot correct for as long as the caller holds it.
  [[nodiscard]] std::shared_ptr<Snapshot> snapshot();
  /// Must be called before `rows` are changed.
  void before_write(std::span<const RowNumber> rows);
  /// Zero or more stored rows of `snapshot`, in no particular order. Nothing after the last.
  [[nodiscard]] std::optional<std::vector<float>> next_block(Snapshot& snapshot) const;

 private:
  /// In keys (bench/parameter_server.py).
  static constexpr std::size_t prefetch_distance = 16;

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
  /// Where a hash set keeps its buckets. The set does not tell, and this is only for prefetching.
  struct Buckets {
    const std::byte* first = nullptr;
    std::size_t count = 1;
    std::size_t bytes_each = 0;
  };
  template <class T>
  struct BucketAllocator {
    using value_type = T;

    explicit BucketAllocator(Buckets* record) noexcept : buckets(record) {}
    template <class U>
    BucketAllocator(const BucketAllocator<U>& other) noexcept : buckets(other.buckets) {}
    T* allocate(std::size_t count) {
      T* first = std::allocator<T>().allocate(count);
      *buckets = {reinterpret_cast<const std::byte*>(first), count, sizeof(T)};
      return first;
    }
    void deallocate(T* first, std::size_t count) noexcept {
      std::allocator<T>().deallocate(first, count);
    }
    friend bool operator==(BucketAllocator, BucketAllocator) = default;

    Buckets* buckets;
  };
  using Index = tsl::robin_set<Entry, Hash, Equal, BucketAllocator<Entry>>;

  [[nodiscard]] RowNumber slab_mask() const noexcept { return (RowNumber{1} << slab_shift_) - 1; }
  [[nodiscard]] float* stored(RowNumber row) const noexcept {
    return &slabs_[row >> slab_shift_].rows[(row & slab_mask()) * stride_];
  }
  [[nodiscard]] const Entry* find_entry(Key key, bool compares_keys) const;
  /// For each key, a row whose key has the same hash, or `no_row`. It reads no row.
  [[nodiscard]] std::vector<RowNumber> find_by_hash(std::span<const Key> keys) const;
  // GCC drops the call of a function that only prefetches, unless that function is inlined first.
  [[gnu::always_inline]] void prefetch(RowNumber row) const noexcept {
    constexpr std::size_t line_floats = 16;
    if (row != no_row) {
      const float* first = stored(row);
      const std::size_t floats = std::min(stride_, 8 * line_floats);
      for (std::size_t offset = 0; offset < floats; offset += line_floats) {
        __builtin_prefetch(first + offset);
      }
      __builtin_prefetch(first + floats - 1);
    }
  }
  void copy_into(Snapshot& snapshot, RowNumber row) const;

  std::size_t stride_;
  unsigned slab_shift_;  ///< A slab has two to the power of this many rows.
  std::size_t size_ = 0;
  std::vector<Slab> slabs_;
  std::unique_ptr<Buckets[]> buckets_;  ///< One for each of `indexes_`.
  std::vector<Index> indexes_;
  std::vector<std::weak_ptr<Snapshot>> snapshots_;
};

}  // namespace antiphon::ps::internal
