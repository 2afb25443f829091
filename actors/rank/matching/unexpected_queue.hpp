#pragma once

#include "actors/operations/operation.hpp"
#include "actors/rank/matching/pattern.hpp"

#include <algorithm>
#include <array>
#include <cstddef>
#include <memory>
#include <utility>

namespace antiphon {

/// Messages that wait for a receive. No call takes longer because there are more of them.
///
/// Each message is in two queues of its sender: that of its tag, and that of any tag. The senders'
/// queues for one tag take turns in a round robin, which makes an any-source receive fair.
template <class T>
class UnexpectedQueue {
 public:
  struct Entry {
    MatchKey key;
    T item{};
    MemberHook by_tag{};     // NOLINT(readability-redundant-member-init)
    MemberHook by_source{};  // NOLINT(readability-redundant-member-init)
    MemberHook by_group{};   // NOLINT(readability-redundant-member-init)
  };

  UnexpectedQueue() = default;
  UnexpectedQueue(const UnexpectedQueue&) = delete;
  UnexpectedQueue& operator=(const UnexpectedQueue&) = delete;
  ~UnexpectedQueue() {
    for (auto& [base_context, entries] : groups_) {
      entries.clear_and_dispose(std::default_delete<Entry>());
    }
  }

  [[nodiscard]] bool empty() const noexcept { return size_ == 0; }

  /// The caller sets the entry's `item`, which may be that of a removed entry.
  Entry& add(const MatchKey& key) {
    auto& group = groups_.get(key.base_context);
    auto entry = spare_count_ > 0 ? std::move(spares_[--spare_count_]) : std::make_unique<Entry>();
    entry->key = key;
    by_tag_.add(*entry, key.tag);
    by_source_.add(*entry, any_tag);
    group.push_back(*entry);
    ++size_;
    return *entry.release();
  }

  /// The oldest matching message of the sender whose turn it is, or null. A set of senders must be
  /// sorted. If `from` has several senders, those for which `skip` is true are left out.
  template <class Skip = bool (*)(PeerId)>
  [[nodiscard]] Entry* find(
      Context context, const SourceFilter& from, TagFilter tag,
      Skip skip = [](PeerId) { return false; }) const {
    return empty()     ? nullptr
           : tag.tag() ? by_tag_.find(context, from, tag, skip)
                       : by_source_.find(context, from, tag, skip);
  }

  /// The first message that was added to the group `base_context` or its keys, or null.
  [[nodiscard]] Entry* first_of_group(Context base_context) const noexcept {
    auto* const group = groups_.find(base_context);
    return group != nullptr && !group->empty() ? &group->front() : nullptr;
  }

  /// Moves the sender of `entry` to the end of the round robin for `tag`.
  void end_turn(const Entry& entry, TagFilter tag) {
    tag.tag() ? by_tag_.end_turn(entry.key, tag) : by_source_.end_turn(entry.key, tag);
  }

  void remove(Entry& entry) noexcept {
    std::unique_ptr<Entry> removed(&entry);
    entry.by_tag.unlink();
    entry.by_source.unlink();
    entry.by_group.unlink();
    --size_;
    by_tag_.note_removal(entry.key, entry.key.tag);
    by_source_.note_removal(entry.key, any_tag);
    if (spare_count_ < spares_.size()) {
      spares_[spare_count_++] = std::move(removed);
    }
  }

 private:
  /// The queues of all senders for one kind of tag filter, and their round robins.
  template <MemberHook Entry::* Member>
  class Index {
   public:
    void add(Entry& entry, TagFilter tag) {
      const MatchKey& key = entry.key;
      SenderQueue& queue = queues_.get({key.context, key.source, tag}, key.source);
      if (!queue.turn.is_linked()) {
        round_robins_.get({key.context, Pattern::any_peer, tag}).push_back(queue);
      }
      // Only a requeued message is not the newest, and its place is near the front.
      auto& entries = queue.entries;
      const auto is_later = [&](const Entry& other) { return other.key.serial > key.serial; };
      const bool is_newest = entries.empty() || !is_later(entries.back());
      entries.insert(
          is_newest ? entries.end() : std::find_if(entries.begin(), entries.end(), is_later),
          entry);
    }

    template <class Skip>
    Entry* find(Context context, const SourceFilter& from, TagFilter tag, Skip skip) const {
      const auto sources = from.ranks();
      if (sources.size() == 1) {
        SenderQueue* const queue = queues_.find({context, sources.front(), tag});
        return queue != nullptr && !queue->empty() ? &queue->entries.front() : nullptr;
      }
      if (RoundRobin* const senders = round_robins_.find({context, Pattern::any_peer, tag})) {
        for (SenderQueue& queue : *senders) {
          if ((from.any() || std::ranges::binary_search(sources, queue.source)) &&
              !skip(queue.source)) {
            return &queue.entries.front();
          }
        }
      }
      return nullptr;
    }

    void end_turn(const MatchKey& key, TagFilter tag) {
      SenderQueue& queue = *queues_.find({key.context, key.source, tag});
      queue.turn.unlink();
      round_robins_.find({key.context, Pattern::any_peer, tag})->push_back(queue);
    }

    void note_removal(const MatchKey& key, TagFilter tag) noexcept {
      if (SenderQueue& queue = *queues_.find({key.context, key.source, tag}); queue.empty()) {
        queue.turn.unlink();
      }
    }

   private:
    struct SenderQueue {
      explicit SenderQueue(PeerId peer) noexcept : source(peer) {}
      [[nodiscard]] bool empty() const noexcept { return entries.empty(); }

      PeerId source;
      MemberList<Entry, Member> entries;
      MemberHook turn;  ///< Linked while it has entries.
    };
    using RoundRobin = MemberList<SenderQueue, &SenderQueue::turn>;

    PatternMap<SenderQueue> queues_;
    PatternMap<RoundRobin> round_robins_;
  };

  Index<&Entry::by_tag> by_tag_;
  Index<&Entry::by_source> by_source_;
  QueueMap<Context, MemberList<Entry, &Entry::by_group>> groups_;  ///< These lists own the entries.
  std::size_t size_ = 0;
  /// Removed entries, for reuse. One poll reads up to 64 messages from a link, and malloc caches
  /// only 7 blocks of a size (`antiphon-bench --ops server_recv`).
  std::array<std::unique_ptr<Entry>, 64> spares_;
  std::size_t spare_count_ = 0;
};

}  // namespace antiphon
