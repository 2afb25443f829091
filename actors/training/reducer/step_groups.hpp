#pragma once

#include <antiphon/group.hpp>

#include "actors/api/call.hpp"

#include <array>
#include <cstddef>
#include <string_view>

namespace antiphon {

/// A reducer's private groups. Steps alternate between the first two, and `after_update` uses the
/// third. A rank that fails does not abort a group on which it has completed its work, so that
/// slower ranks can complete that work too.
class StepGroups {
 public:
  static constexpr std::size_t count = 3;

  StepGroups(const Group& first, const Group& second, const Group& for_updates)
      : groups_{first.with_name(name), second.with_name(name), for_updates.with_name(name)} {}
  /// Uses one group for everything, until its duplicates exist.
  explicit StepGroups(const Group& only) : StepGroups(only, only, only) {}

  [[nodiscard]] const Group& current() const noexcept {
    return groups_[is_updating_ ? update_index : step_index_];
  }
  [[nodiscard]] const Group& operator[](std::size_t index) const noexcept { return groups_[index]; }
  /// Whether this rank has begun work on that group, and has not completed it.
  [[nodiscard]] bool is_in_use(std::size_t index) const noexcept {
    return index == update_index ? is_updating_
                                 : index == step_index_ && (is_in_step_ || is_closing_);
  }

  [[nodiscard]] bool is_in_step() const noexcept { return is_in_step_; }

  void begin_step() noexcept { is_in_step_ = true; }
  /// Call this before the last collective of a step. From then on, other ranks may be in the next
  /// step.
  void begin_closing() noexcept {
    is_closing_ = true;
    has_updated_ = false;
  }
  void end_step() noexcept {
    step_index_ = 1 - step_index_;
    is_in_step_ = false;
    is_closing_ = false;
  }

  void begin_update() noexcept {
    is_updating_ = true;
    has_updated_ = false;
  }
  void end_update() noexcept {
    is_updating_ = false;
    has_updated_ = true;
  }

  /// Aborts every group on which another rank could be waiting for this rank.
  void abort(std::string_view reason, bool is_routine) const {
    detail::Call::abort(groups_[step_index_], reason, is_routine);
    if (is_closing_) {
      detail::Call::abort(groups_[1 - step_index_], reason, is_routine);
    }
    if (!has_updated_) {
      detail::Call::abort(groups_[update_index], reason, is_routine);
    }
  }

 private:
  static constexpr const char* name = "gradients";
  static constexpr std::size_t update_index = 2;

  std::array<Group, count> groups_;
  std::size_t step_index_ = 0;
  bool is_in_step_ = false;
  bool is_closing_ = false;
  bool is_updating_ = false;
  bool has_updated_ = false;  ///< Whether `after_update` has completed since the last step.
};

}  // namespace antiphon
