#pragma once

#include "actors/operation.hpp"
#include "actors/routing/port.hpp"

#include <algorithm>
#include <vector>

namespace antiphon {

/// Tells a peer that this rank has given up on the collectives of `context`, and why. It lists the
/// members, since the peer must pass it on even if it has made no call there yet.
inline void send_abort(Port& port, const Members& team, Context context, const Error& error,
                       FrameKind kind = FrameKind::abort) {
  std::vector<std::byte> body;
  append(body, std::as_bytes(team.peers()));
  // To the peer, it is this rank that has been lost, and not the one that gave up on it.
  append(body, error.code() == ErrorCode::excluded
                   ? failure(ErrorCode::peer_lost, error.reason(), {team.alias(team.rank())})
                   : error);
  port.send(AbortHead{.kind = kind,
                      .member_count = static_cast<std::uint32_t>(team.peers().size()),
                      .context = context},
            body);
}

/// What `send_abort` sent.
struct Abort {
  std::vector<int> members;
  Error error;

  [[nodiscard]] std::shared_ptr<const Members> team(
      const std::shared_ptr<const Members>& world) const {
    return members.empty() ? world : world->with_members(members);
  }
};

inline Abort read_abort(const Frame& frame, const Members& world) {
  Bytes body = frame.body;
  const auto members = take_array<int>(body, header_of<AbortHead>(frame).member_count);
  const auto exists = [&](int peer) { return peer >= 0 && peer < world.size(); };
  expect(members.empty() || (std::ranges::all_of(members, exists) &&
                             std::ranges::count(members, world.rank()) == 1),
         "it named a group that cannot be");
  return {members, error_of(body)};
}

}  // namespace antiphon
