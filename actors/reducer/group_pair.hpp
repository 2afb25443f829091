#pragma once

#include <antiphon/group.hpp>

#include <array>
#include <cstddef>
#include <string_view>

namespace antiphon {

/// Two private groups, which a reducer's steps take turns on. A rank that fails aborts only its
/// step's, and so spares the ranks that are still ending the step before.
class GroupPair {
 public:
  GroupPair(const Group& first, const Group& second)
      : groups_{first.with_name(name), second.with_name(name)} {}

  [[nodiscard]] const Group& current() const noexcept { return groups_[turn_]; }
  [[nodiscard]] const Group& operator[](std::size_t turn) const noexcept { return groups_[turn]; }
  [[nodiscard]] std::size_t turn() const noexcept { return turn_; }

  /// Before the last collective of a turn. From then on, other ranks may be in the next.
  void begin_closing() noexcept { is_closing_ = true; }
  void end_turn() noexcept {
    turn_ = 1 - turn_;
    is_closing_ = false;
  }

  void abort(std::string_view reason) const {
    current().abort(reason);
    if (is_closing_) {
      groups_[1 - turn_].abort(reason);
    }
  }

 private:
  static constexpr const char* name = "gradients";

  std::array<Group, 2> groups_;
  std::size_t turn_ = 0;
  bool is_closing_ = false;
};

}  // namespace antiphon
