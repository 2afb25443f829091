#pragma once

#include "actors/rank/rank_state.hpp"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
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
  for (const PeerId member : members.peers()) {
    append(body, object_bytes(state.directory.name_of(member)));
  }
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
  /// Nothing if the frame names a peer that this rank does not know.
  [[gnu::cold, gnu::noinline]] static std::optional<ContextFailure> read(const RankState& state,
                                                                         const Frame& frame) {
    const auto header = header_of<ContextHeader>(frame);
    Bytes body = frame.body;
    const auto names = take_array<PeerName>(body, header.member_count);
    ContextFailure news{header.context, {}, error_of(body), header.is_routine != 0};
    expect(names.empty() || std::ranges::count(names, state.directory.own_name()) == 1,
           "it named an invalid group");
    for (const PeerName name : names) {
      const auto peer = state.directory.find(name);
      if (!peer) {
        return std::nullopt;
      }
      news.peers.push_back(*peer);
    }
    return news;
  }

  [[nodiscard]] std::shared_ptr<const Members> members(RankState& state) const {
    return peers.empty() ? state.world : state.directory.make_members(peers);
  }

  Context context;
  std::vector<PeerId> peers;  ///< Empty for the world.
  Error error;
  bool is_routine;
};

}  // namespace antiphon
