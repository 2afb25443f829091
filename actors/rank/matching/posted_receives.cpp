#include "actors/rank/matching/posted_receives.hpp"

#include <algorithm>

namespace antiphon {

void PostedReceives::add(ReceiveOperation& receive) {
  const auto sources = receive.from.ranks();
  if (sources.size() > 1) {
    receive.other_entries.resize(sources.size() - 1);
  }
  Table& table = tables_[table_index(receive.from.any(), receive.tag)];
  const auto is_later = [&](const Entry& other) { return other.receive->serial > receive.serial; };
  for (std::size_t index = 0; index <= receive.other_entries.size(); ++index) {
    const PeerId source = receive.from.any() ? Pattern::any_peer : sources[index];
    auto& queue = table.queues.get({receive.context, source, receive.tag});
    Entry& entry = index == 0 ? receive.first_entry : receive.other_entries[index - 1];
    entry.receive = &receive;
    const bool is_newest = queue.empty() || !is_later(queue.back());
    queue.insert(is_newest ? queue.end() : std::ranges::find_if(queue, is_later), entry);
    ++table.size;
    ++size_;
  }
}

void PostedReceives::remove(ReceiveOperation& receive) noexcept {
  if (!receive.first_entry.is_linked()) {
    return;
  }
  const std::size_t entries = 1 + receive.other_entries.size();
  tables_[table_index(receive.from.any(), receive.tag)].size -= entries;
  size_ -= entries;
  receive.first_entry.unlink();
  receive.other_entries.clear();
}

void PostedReceives::clear() noexcept {
  for (Table& table : tables_) {
    for (auto& [pattern, queue] : table.queues) {
      queue.clear();
    }
    table.size = 0;
  }
  size_ = 0;
}

ReceiveOperation* PostedReceives::first_of(const Pattern& pattern) const noexcept {
  const Table& table = tables_[table_index(pattern.source == Pattern::any_peer, pattern.tag)];
  const auto* const queue = table.size > 0 ? table.queues.find(pattern) : nullptr;
  return queue != nullptr && !queue->empty() ? queue->front().receive : nullptr;
}

ReceiveOperation* PostedReceives::first_match(Context context, PeerId source, Tag tag) const {
  ReceiveOperation* first = nullptr;
  const auto consider = [&](PeerId from, TagFilter filter) {
    ReceiveOperation* const receive = first_of({context, from, filter});
    if (receive != nullptr && (first == nullptr || receive->serial < first->serial)) {
      first = receive;
    }
  };
  consider(source, tag);
  consider(source, any_tag);
  consider(Pattern::any_peer, tag);
  consider(Pattern::any_peer, any_tag);
  return first;
}

bool PostedReceives::waits_for(Context context, PeerId source, TagFilter tag) const {
  return first_of({context, source, tag}) != nullptr ||
         first_of({context, Pattern::any_peer, tag}) != nullptr;
}

std::vector<Pattern> PostedReceives::patterns() const {
  std::vector<Pattern> found;
  for (const Table& table : tables_) {
    for (const auto& [pattern, queue] : table.queues) {
      if (!queue.empty()) {
        found.push_back(pattern);
      }
    }
  }
  return found;
}

std::vector<ReceiveOperation*> PostedReceives::all() const {
  std::vector<ReceiveOperation*> receives;
  for (const Table& table : tables_) {
    for (const auto& [pattern, queue] : table.queues) {
      for (const Entry& entry : queue) {
        if (&entry == &entry.receive->first_entry) {
          receives.push_back(entry.receive);
        }
      }
    }
  }
  std::ranges::sort(receives, {}, &Operation::serial);
  return receives;
}

}  // namespace antiphon
