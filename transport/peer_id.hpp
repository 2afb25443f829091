#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

namespace antiphon {

/// This rank's number for another process of the job, or for itself. A rank's id is never reused.
/// The ranks that were launched with this rank have their world ranks as ids. Peers that join later
/// get the next ids, which differ from rank to rank. A service's clients and servers get ids too,
/// and only those are reused.
using PeerId = int;

/// A process's number in frames, which is the same on all ranks. It has 31 bits. Launched ranks
/// count on from a random number, and a newcomer draws its own.
enum class PeerName : std::uint32_t {};

constexpr PeerName make_peer_name(std::uint64_t number) noexcept {
  return PeerName{static_cast<std::uint32_t>(number) & 0x7FFF'FFFFU};
}

inline constexpr unsigned short_name_bits = 24;

/// The low bits of `name`, for packing with a counter. They differ between the members of a group.
constexpr std::uint32_t short_name(PeerName name) noexcept {
  return static_cast<std::uint32_t>(name) & ((1U << short_name_bits) - 1);
}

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

  /// Removes the entry of `peer` and returns it, or null if there is none. Not during `for_each`.
  std::unique_ptr<T> extract(PeerId peer) noexcept {
    if (find(peer) == nullptr) {
      return nullptr;
    }
    T* const entry = std::exchange(by_id_[static_cast<std::size_t>(peer)], nullptr);
    const auto place = std::ranges::find(entries_, entry, &std::unique_ptr<T>::get);
    std::unique_ptr<T> extracted = std::move(*place);
    entries_.erase(place);
    return extracted;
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
