#include "actors/training/parameter_server/row_store.hpp"

#include "actors/training/parameter_server/protocol.hpp"
#include "actors/training/parameter_server/record.hpp"
#include "runtime/system/hash.hpp"

#include <algorithm>
#include <array>
#include <bit>

namespace antiphon::ps::internal {
namespace {

// With these, an entry costs 14 to 28 bytes, and a rehash among 10 million rows moves 28,000
// entries. A snapshot's reader holds the server's lock while it copies one block.
constexpr unsigned index_bits = 8;
constexpr std::size_t index_count = std::size_t{1} << index_bits;
constexpr float max_load_factor = 0.85F;
constexpr std::size_t slab_floats = std::size_t{1} << 19U;
constexpr std::size_t block_floats = std::size_t{1} << 16U;
/// With the rows that are skipped because they have been copied already.
constexpr std::size_t max_rows_per_block = std::size_t{1} << 16U;

/// Where the index keeps a key. This is independent of `shard_of`.
struct Slot {
  explicit Slot(Key key) noexcept {
    const std::uint64_t bits = mix_bits(~key);
    index = bits >> (64 - index_bits);
    hash = static_cast<std::uint32_t>(bits);
  }

  std::size_t index;
  std::uint32_t hash;
};

}  // namespace

RowStore::RowStore(std::size_t row_floats)
    : stride_(key_floats + row_floats),
      slab_shift_(static_cast<unsigned>(std::bit_width((slab_floats / stride_) | 1U)) - 1),
      buckets_(std::make_unique<Buckets[]>(index_count)) {
  indexes_.reserve(index_count);
  for (std::size_t i = 0; i < index_count; ++i) {
    indexes_.emplace_back(BucketAllocator<Entry>(&buckets_[i])).max_load_factor(max_load_factor);
  }
}

inline const RowStore::Entry* RowStore::find_entry(Key key, bool compares_keys) const {
  const Slot slot(key);
  const Index& index = indexes_[slot.index];
  const auto found = index.find(Query{slot.hash, compares_keys ? this : nullptr, key});
  return found == index.end() ? nullptr : &*found;
}

RowNumber RowStore::find(Key key) const {
  const Entry* entry = find_entry(key, /*compares_keys=*/true);
  return entry == nullptr ? no_row : entry->row;
}

std::vector<RowNumber> RowStore::find_by_hash(std::span<const Key> keys) const {
  std::vector<RowNumber> rows(keys.size());
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (i + prefetch_distance < keys.size()) {
      const Slot slot(keys[i + prefetch_distance]);
      const Buckets& buckets = buckets_[slot.index];
      __builtin_prefetch(buckets.first + ((slot.hash & (buckets.count - 1)) * buckets.bytes_each));
    }
    const Entry* entry = find_entry(keys[i], /*compares_keys=*/false);
    rows[i] = entry == nullptr ? no_row : entry->row;
  }
  return rows;
}

RowNumber RowStore::insert(Key key) {
  if (size_ == no_row) {
    fail(ErrorCode::resource_exhausted, "a table has too many rows in one shard; use more shards");
  }
  const auto row = static_cast<RowNumber>(size_);
  if (row >> slab_shift_ == slabs_.size()) {
    slabs_.push_back({std::make_unique_for_overwrite<float[]>(stride_ << slab_shift_),
                      std::make_unique_for_overwrite<std::uint8_t[]>(slab_mask() + 1)});
  }
  const Slot slot(key);
  indexes_[slot.index].insert({slot.hash, row});
  std::memcpy(stored(row), &key, sizeof key);
  age(row) = 0;
  ++size_;
  return row;
}

void RowStore::erase(RowNumber row) {
  const auto last = static_cast<RowNumber>(size_ - 1);
  before_write(std::array{row, last});
  const Slot slot(key(row));
  indexes_[slot.index].erase(Entry{slot.hash, row});
  if (row != last) {
    find_entry(key(last), /*compares_keys=*/true)->row = row;
    std::memcpy(stored(row), stored(last), stride_ * sizeof(float));
    age(row) = age(last);
  }
  --size_;
  slabs_.resize((size_ >> slab_shift_) + 1);
}

std::shared_ptr<RowStore::Snapshot> RowStore::snapshot() {
  auto snapshot = std::make_shared<Snapshot>();
  snapshot->is_copied_.resize(size_);
  std::erase_if(snapshots_, [](const auto& each) { return each.expired(); });
  snapshots_.push_back(snapshot);
  return snapshot;
}

void RowStore::before_write(std::span<const RowNumber> rows) {
  for (const auto& each : snapshots_) {
    if (const auto snapshot = each.lock()) {
      for (const RowNumber row : rows) {
        copy_into(*snapshot, row);
      }
    }
  }
}

void RowStore::copy_into(Snapshot& snapshot, RowNumber row) const {
  if (row >= snapshot.is_copied_.size() || snapshot.is_copied_[row]) {
    return;
  }
  auto& blocks = snapshot.blocks_;
  if (blocks.empty() || blocks.back().size() + stride_ > blocks.back().capacity()) {
    std::vector<float> block;
    block.reserve(std::max(block_floats, stride_));
    blocks.push_back(std::move(block));
  }
  blocks.back().insert(blocks.back().end(), stored(row), stored(row) + stride_);
  snapshot.is_copied_[row] = true;
}

std::optional<std::vector<float>> RowStore::next_block(Snapshot& snapshot) const {
  auto& blocks = snapshot.blocks_;
  const std::size_t rows = snapshot.is_copied_.size();
  const std::size_t end = std::min(rows, snapshot.next_ + max_rows_per_block);
  while (blocks.size() < 2 && snapshot.next_ < end) {
    copy_into(snapshot, snapshot.next_);
    ++snapshot.next_;
  }
  if (blocks.empty()) {
    return end == rows ? std::nullopt : std::optional(std::vector<float>());
  }
  std::vector<float> block = std::move(blocks.front());
  blocks.pop_front();
  return block;
}

}  // namespace antiphon::ps::internal
