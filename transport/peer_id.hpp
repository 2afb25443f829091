#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <utility>
#include <vector>

namespace antiphon {

/// Names another process of the job, or this one. An id is never reused. The ranks that are
/// launched together have their world ranks as ids.
using PeerId = int;

/// Ids fit this many bits, so that one can be packed with a counter.
inline constexpr unsigned peer_id_bits = 24;

/// A `T` for each peer that needs one. The table grows on demand, and its entries never move.
template <class T>
class PeerMap {
 public:
  /// Null if `peer` has no entry.
  [[nodiscard]] T* find(PeerId peer) const noexcept {
    const auto index = static_cast<std::size_t>(peer);
    return index < by_id_.size() ? by_id_[index] : nullptr;
  }

  /// Adds the entry of a peer that has none.
  template <class... Arguments>
  [[gnu::cold, gnu::noinline]] T& add(PeerId peer, Arguments&&... arguments) {
    const auto index = static_cast<std::size_t>(peer);
    by_id_.resize(std::max(by_id_.size(), index + 1));
    entries_.push_back(std::make_unique<T>(std::forward<Arguments>(arguments)...));
    return *(by_id_[index] = entries_.back().get());
  }

  [[nodiscard]] std::size_t size() const noexcept { return entries_.size(); }

  /// Visits the entries in the order in which they were added. `visit` may add more.
  template <class Visit>
  void for_each(Visit visit) const {
    for (std::size_t index = 0; index < entries_.size(); ++index) {  // NOLINT(*-loop-convert)
      visit(*entries_[index]);
    }
  }

 private:
  std::vector<T*> by_id_;
  std::vector<std::unique_ptr<T>> entries_;
};

}  // namespace antiphon
