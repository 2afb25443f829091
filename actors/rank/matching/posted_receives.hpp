#pragma once

#include "actors/rank/matching/pattern.hpp"
#include "actors/rank/request_table.hpp"

#include <array>
#include <cstddef>
#include <vector>

namespace antiphon {

/// The receives that wait for a message, indexed by pattern. A receive from a set of senders has a
/// pattern for each of them.
class PostedReceives {
 public:
  /// A receive's place in the order is its `serial`, also when it is added again.
  void add(ReceiveOperation& receive);
  /// Does nothing if it is not posted.
  void remove(ReceiveOperation& receive) noexcept;
  void clear() noexcept;

  /// The earliest receive that matches such a message, or null.
  [[nodiscard]] ReceiveOperation* first_match(Context context, PeerId source, Tag tag) const;
  /// Whether a receive with just the filter `tag` would take a message of `source`.
  [[nodiscard]] bool waits_for(Context context, PeerId source, TagFilter tag) const;

  /// The patterns that have a receive.
  [[nodiscard]] std::vector<Pattern> patterns() const;
  /// At least the number of those.
  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  /// Every receive, earliest first.
  [[nodiscard]] std::vector<ReceiveOperation*> all() const;

 private:
  using Entry = ReceiveOperation::QueueEntry;

  /// The patterns of one kind: with or without a source, and with or without a tag.
  struct Table {
    PatternMap<IntrusiveList<Entry>> queues;
    std::size_t size = 0;  ///< Saves a lookup in a table that is not in use.
  };

  static std::size_t table_index(bool is_any_source, TagFilter tag) noexcept {
    return (is_any_source ? 2U : 0U) + (tag.tag() ? 0U : 1U);
  }
  [[nodiscard]] ReceiveOperation* first_of(const Pattern& pattern) const noexcept;

  std::array<Table, 4> tables_;
  std::size_t size_ = 0;
};

}  // namespace antiphon
