#pragma once

#include "actors/rank/rank_state.hpp"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

// The frames with a `ContextHeader`. They list the group's members, since a rank must pass the news
// on even if it has made no call in that context yet.

namespace antiphon {

/// Tells `peer` that `context` has failed with `error`.
inline void send_context_failure(RankState& state, PeerId peer, FrameKind kind,
                                 const Members& members, Context context, const Error& error,
                                 bool is_routine = false) {
  std::vector<std::byte> body;
  append(body, std::as_bytes(members.peers()));
  append(body, members.error_for_others(error));
  const auto count = static_cast<std::uint32_t>(members.peers().size());
  state.peers.send_frame(peer,
                         ContextHeader{.kind = kind,
                                       .is_routine = static_cast<std::uint8_t>(is_routine),
                                       .member_count = count,
                                       .context = context},
                         body);
}

/// The contents of such a frame.
struct ContextFailure {
  [[gnu::cold, gnu::noinline]] static ContextFailure read(const RankState& state,
                                                          const Frame& frame) {
    const auto header = header_of<ContextHeader>(frame);
    Bytes body = frame.body;
    auto peers = take_array<PeerId>(body, header.member_count);
    const auto is_known = [&](PeerId peer) { return state.peers.is_known(peer); };
    expect(peers.empty() || (std::ranges::all_of(peers, is_known) &&
                             std::ranges::count(peers, state.peers.own_id()) == 1),
           "it named an impossible group");
    return {header.context, std::move(peers), error_of(body), header.is_routine != 0};
  }

  [[nodiscard]] std::shared_ptr<const Members> members(const RankState& state) const {
    return peers.empty() ? state.world : state.world->with_peers(peers);
  }

  Context context;
  std::vector<PeerId> peers;  ///< Empty for the world.
  Error error;
  bool is_routine;
};

}  // namespace antiphon
