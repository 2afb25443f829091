#include "actors/training/parameter_server/row_store.hpp"

#include "actors/training/parameter_server/protocol.hpp"
#include "actors/training/parameter_server/record.hpp"

#include <algorithm>
#include <array>
#include <bit>

namespace antiphon::ps::internal {
namespace {

// With these, an entry costs 14 to 28 bytes, and a rehash among 10 million rows moves 28,000
// entries. A snapshot's reader holds the server's lock while it copies one block.
constexpr unsigned index_bits = 8;
constexpr float max_load_factor = 0.85F;
constexpr std::size_t slab_floats = std::size_t{1} << 19U;
constexpr std::size_t block_floats = std::size_t{1} << 16U;

constexpr std::size_t cache_line_floats = 16;
constexpr std::size_t max_prefetch_floats = 8 * cache_line_floats;

/// Where the index keeps a key. This is independent of `shard_of`.
struct Slot {
  explicit Slot(Key key) noexcept {
    const std::uint64_t bits = mix(~key);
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
      indexes_(std::size_t{1} << index_bits) {
  for (Index& index : indexes_) {
    index.max_load_factor(max_load_factor);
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

std::vector<RowNumber> RowStore::find(std::span<const Key> keys) const {
  std::vector<RowNumber> rows(keys.size(), no_row);
  const std::size_t prefetch_floats = std::min(stride_, max_prefetch_floats);
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (const Entry* entry = find_entry(keys[i], /*compares_keys=*/false)) {
      rows[i] = entry->row;
      const float* row = stored(entry->row);
      for (std::size_t offset = 0; offset < prefetch_floats; offset += cache_line_floats) {
        __builtin_prefetch(row + offset);
      }
      __builtin_prefetch(row + prefetch_floats - 1);
    }
  }
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (rows[i] != no_row && key(rows[i]) != keys[i]) {
      rows[i] = find(keys[i]);
    }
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

std::vector<float> RowStore::next_block(Snapshot& snapshot) const {
  auto& blocks = snapshot.blocks_;
  while (blocks.size() < 2 && snapshot.next_ < snapshot.is_copied_.size()) {
    copy_into(snapshot, snapshot.next_);
    ++snapshot.next_;
  }
  if (blocks.empty()) {
    return {};
  }
  std::vector<float> block = std::move(blocks.front());
  blocks.pop_front();
  return block;
}

}  // namespace antiphon::ps::internal
