#pragma once

#include "runtime/kernels/bytes.hpp"

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <mutex>
#include <new>
#include <optional>
#include <vector>

namespace antiphon {

/// The words of host memory to which a GPU's streams write their markers. Thread-safe.
///
/// A word is given out again only after its last number has been written. So its numbers rise, and
/// an old marker stays reached.
class MarkerTable {
 public:
  using Word = std::atomic<std::uint32_t>;

  struct Entry {
    Word* word;
    std::uint32_t value;  ///< The last number that was given out for the word.
  };

  /// Adds the words of pinned `memory`, which is never freed.
  void add(MutableBytes memory) {
    const std::scoped_lock lock(mutex_);
    next_ = entries_.size();
    for (std::size_t offset = 0; offset < memory.size(); offset += sizeof(Word)) {
      entries_.push_back({new (&memory[offset]) Word(0), 0});
    }
  }

  /// A word and a value. The caller must enqueue a write of that value to the word. Empty if all
  /// words are in use.
  [[nodiscard]] std::optional<Entry> take() noexcept {
    const std::scoped_lock lock(mutex_);
    for (std::size_t left = entries_.size(); left > 0; --left) {
      if (Entry& entry = entries_[next_++ % entries_.size()]; is_written(entry)) {
        ++entry.value;
        return entry;
      }
    }
    return std::nullopt;
  }

  [[nodiscard]] bool are_all_written() noexcept {
    const std::scoped_lock lock(mutex_);
    return std::ranges::all_of(entries_, is_written);
  }

 private:
  static bool is_written(const Entry& entry) noexcept { return *entry.word == entry.value; }

  std::mutex mutex_;
  std::vector<Entry> entries_;
  std::size_t next_ = 0;
};

}  // namespace antiphon
