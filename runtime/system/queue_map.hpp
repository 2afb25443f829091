#pragma once

#include <cstddef>
#include <unordered_map>
#include <utility>

namespace antiphon {

/// A hash map of queues that keeps a queue after it has become `empty()`, so that a key which is
/// used again and again allocates only once. Empty queues are removed whenever the map has doubled.
template <class Key, class Queue, class Hash = std::hash<Key>>
class QueueMap {
 public:
  /// Null if there is no queue for `key`.
  [[nodiscard]] Queue* find(const Key& key) const noexcept {
    if (last_ == nullptr || !(last_->first == key)) {
      const auto found = queues_.find(key);
      if (found == queues_.end()) {
        return nullptr;
      }
      last_ = &*found;
    }
    return &last_->second;
  }

  /// The queue for `key`. If there is none, one is made from `arguments`, which may remove the
  /// empty ones.
  template <class... Arguments>
  Queue& get(const Key& key, Arguments&&... arguments) {
    if (Queue* const found = find(key)) {
      return *found;
    }
    if (queues_.size() >= cleanup_size_) {
      remove_empty();
    }
    return queues_.try_emplace(key, std::forward<Arguments>(arguments)...).first->second;
  }

  void remove_if_empty(const Key& key) noexcept {
    if (const Queue* const found = find(key); found != nullptr && found->empty()) {
      last_ = nullptr;
      queues_.erase(key);
    }
  }

  [[gnu::cold, gnu::noinline]] void remove_empty() noexcept {
    last_ = nullptr;
    std::erase_if(queues_, [](const auto& entry) { return entry.second.empty(); });
    cleanup_size_ = min_cleanup_size + (2 * queues_.size());
  }

  [[nodiscard]] auto begin() const noexcept { return queues_.begin(); }
  [[nodiscard]] auto end() const noexcept { return queues_.end(); }

 private:
  static constexpr std::size_t min_cleanup_size = 16;

  mutable std::unordered_map<Key, Queue, Hash> queues_;
  mutable std::pair<const Key, Queue>* last_ = nullptr;  ///< Most lookups repeat the last one.
  std::size_t cleanup_size_ = min_cleanup_size;
};

}  // namespace antiphon
