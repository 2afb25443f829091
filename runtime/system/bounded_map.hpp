#pragma once

#include <cstddef>
#include <list>
#include <unordered_map>
#include <utility>

namespace antiphon {

/// A map that holds at most `capacity` entries. It forgets the entry that was set longest ago.
template <class Key, class Value>
class BoundedMap {
 public:
  explicit BoundedMap(std::size_t capacity) noexcept : capacity_(capacity) {}

  /// Null if there is no such entry.
  [[nodiscard]] const Value* find(const Key& key) const noexcept {
    if (entries_.empty()) {
      return nullptr;
    }
    const auto found = index_.find(key);
    return found != index_.end() ? &found->second->second : nullptr;
  }
  [[nodiscard]] bool contains(const Key& key) const noexcept { return find(key) != nullptr; }
  [[nodiscard]] Value value_or(const Key& key, Value otherwise) const {
    const Value* const found = find(key);
    return found != nullptr ? *found : otherwise;
  }

  void set(const Key& key, const Value& value) {
    const auto entry = entries_.emplace(entries_.end(), key, value);
    if (const auto [place, is_new] = index_.try_emplace(key, entry); !is_new) {
      entries_.erase(std::exchange(place->second, entry));
    } else if (entries_.size() > capacity_) {
      index_.erase(entries_.front().first);
      entries_.pop_front();
    }
  }

 private:
  using Entries = std::list<std::pair<Key, Value>>;

  std::size_t capacity_;
  Entries entries_;  ///< Oldest first.
  std::unordered_map<Key, typename Entries::iterator> index_;
};

}  // namespace antiphon
