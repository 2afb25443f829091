#pragma once

#include "actors/messaging/pattern.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <list>
#include <optional>
#include <utility>

namespace antiphon {

/// Where a message is from and what it would match. `serial` grows with each message.
struct Label {
  Context context = world_context;
  int source = 0;
  Tag tag;
  std::uint64_t serial = 0;
};

/// Messages that are waiting for a receive. No call takes longer for there being more of them.
///
/// Each message stands in two queues of its sender: that of its tag, and that of all tags. The
/// queues that are not empty stand in turn in a rota, which makes receiving from any source fair.
template <class T>
class Backlog {
 public:
  struct Entry;
  using Handle = typename std::list<Entry>::iterator;

 private:
  struct Queue {
    int source;
    std::list<Handle> messages;
  };
  using Rota = std::list<Queue>;

 public:
  struct Entry {
    Label label;
    T item;
    std::array<typename std::list<Handle>::iterator, 2> places;
  };

  [[nodiscard]] bool empty() const noexcept { return entries_.empty(); }
  /// For a pattern with a source.
  [[nodiscard]] bool contains(const Pattern& pattern) const { return queues_.contains(pattern); }
  /// The first that was added, or else `end()`.
  [[nodiscard]] Handle front() noexcept { return entries_.begin(); }
  [[nodiscard]] Handle end() noexcept { return entries_.end(); }

  Handle add(const Label& label, T item) {
    const auto entry = entries_.insert(entries_.end(), Entry{label, std::move(item), {}});
    for (std::size_t index = 0; const TagFilter tag : filters_of(label)) {
      auto [queue, is_new] = queues_.try_emplace({label.context, label.source, tag});
      if (is_new) {
        Rota& rota = rotas_[{label.context, Pattern::any_rank, tag}];
        queue->second = rota.insert(rota.end(), Queue{label.source, {}});
      }
      // Only a message that is being put back is not the newest, and it belongs near the front.
      auto& messages = queue->second->messages;
      const auto is_later = [&](Handle other) { return other->label.serial > label.serial; };
      const bool newest = messages.empty() || !is_later(messages.back());
      const auto place = newest ? messages.end() : std::ranges::find_if(messages, is_later);
      entry->places[index++] = messages.insert(place, entry);
    }
    return entry;
  }

  /// The oldest matching message of the sender whose turn it is; with `ends_turn`, that sender
  /// then goes last. A set of ranks must be sorted.
  std::optional<Handle> next(Context context, const SourceFilter& from, TagFilter tag,
                             bool ends_turn = true) {
    if (empty()) {
      return std::nullopt;
    }
    const auto ranks = from.ranks();
    if (ranks.size() == 1) {
      const auto queue = queues_.find({context, ranks.front(), tag});
      return queue != queues_.end() ? std::optional(queue->second->messages.front()) : std::nullopt;
    }
    const auto found = rotas_.find({context, Pattern::any_rank, tag});
    if (found == rotas_.end()) {
      return std::nullopt;
    }
    Rota& rota = found->second;
    const auto queue = std::ranges::find_if(rota, [&](const Queue& each) {
      return from.any() || std::ranges::binary_search(ranks, each.source);
    });
    if (queue == rota.end()) {
      return std::nullopt;
    }
    if (ends_turn) {
      rota.splice(rota.end(), rota, queue);
    }
    return queue->messages.front();
  }

  T remove(Handle entry) {
    const Label& label = entry->label;
    for (std::size_t index = 0; const TagFilter tag : filters_of(label)) {
      const auto queue = queues_.find({label.context, label.source, tag});
      queue->second->messages.erase(entry->places[index++]);
      if (queue->second->messages.empty()) {
        const auto rota = rotas_.find({label.context, Pattern::any_rank, tag});
        rota->second.erase(queue->second);
        if (rota->second.empty()) {
          rotas_.erase(rota);
        }
        queues_.erase(queue);
      }
    }
    T item = std::move(entry->item);
    entries_.erase(entry);
    return item;
  }

 private:
  static std::array<TagFilter, 2> filters_of(const Label& label) { return {label.tag, any_tag}; }

  std::list<Entry> entries_;
  PatternMap<Rota> rotas_;
  PatternMap<typename Rota::iterator> queues_;
};

}  // namespace antiphon
