#pragma once

#include "actors/messaging/pattern.hpp"
#include "actors/operation.hpp"

#include <array>
#include <cstdint>
#include <memory>
#include <ranges>
#include <vector>

namespace antiphon {

/// Receives that are waiting for a message, indexed by what they would match. One that takes a set
/// of senders stands under each of them.
class PostedReceives {
 public:
  using Receive = std::shared_ptr<ReceiveOperation>;

  /// Gives a new receive its place in the order, which it keeps whenever it is added.
  void number(ReceiveOperation& receive) noexcept {
    receive.serial = receive.serial != 0 ? receive.serial : ++posted_;
  }
  void add(const Receive& receive);
  void remove(const ReceiveOperation& receive);

  /// The earliest receive that such a message matches, or null.
  [[nodiscard]] Receive first_match(Context context, int source, Tag tag) const;
  /// Changes whenever `first_match` may.
  [[nodiscard]] std::uint64_t version() const noexcept { return version_; }
  /// Whether some receive would take a message of `source` for just this filter.
  [[nodiscard]] bool waits_for(Context context, int source, TagFilter tag) const;

  [[nodiscard]] auto patterns() const { return std::views::keys(queues_); }
  [[nodiscard]] std::size_t pattern_count() const noexcept { return queues_.size(); }
  /// Every receive, earliest first.
  [[nodiscard]] std::vector<Receive> all() const;

 private:
  /// Which of the four kinds of pattern it is: with or without a source, with or without a tag.
  static std::size_t kind_of(const Pattern& pattern) noexcept;

  PatternMap<ReceiveQueue> queues_;
  std::array<std::size_t, 4> kind_counts_{};  ///< Saves looking for kinds that nobody uses.
  std::uint64_t posted_ = 0;
  std::uint64_t version_ = 1;
};

}  // namespace antiphon
