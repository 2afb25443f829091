#pragma once

#include "actors/rank/membership/regroup_plan.hpp"
#include "transport/newcomer.hpp"

#include <memory>
#include <optional>
#include <vector>

namespace antiphon {

/// The newcomers that wait at this rank's listeners, oldest first.
class Newcomers {
 public:
  [[nodiscard]] bool empty() const noexcept { return waiting_.empty(); }

  void add(std::shared_ptr<Newcomer> newcomer);
  /// Returns whether that newcomer was waiting.
  bool remove(PeerName name) noexcept;
  void clear() noexcept { waiting_.clear(); }

  /// Appends the contacts of those that the regroup of `sequence` may admit. No other group is
  /// offered these until that regroup has ended.
  void offer_to(Context sequence, std::vector<Contact>& contacts);
  /// Admits the newcomers that `welcome` lists, and refuses those that cannot link to that group.
  void answer(Context sequence, const Welcome& welcome);
  /// No call waits for that regroup any more. It may still admit those that it was offered, so they
  /// are disconnected, and come again under new names.
  void withdraw_from(Context sequence) noexcept;
  /// While this rank is cut off from its job, newcomers are disconnected, and try other members.
  void set_cut_off(bool is_cut_off) noexcept {
    is_cut_off_ = is_cut_off;
    if (is_cut_off) {
      clear();
    }
  }

 private:
  struct Entry {
    std::shared_ptr<Newcomer> newcomer;
    std::optional<Context> offered_to;
  };

  std::vector<Entry> waiting_;
  bool is_cut_off_ = false;
};

}  // namespace antiphon
