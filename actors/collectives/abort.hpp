#pragma once

#include "actors/operation.hpp"
#include "actors/routing/port.hpp"

#include <algorithm>
#include <vector>

namespace antiphon {

/// Tells a peer that this rank has given up on the collectives of `context`, and why. It lists the
/// members, since the peer must pass it on even if it has made no call there yet.
inline void send_abort(Port& port, const Team& team, Context context, const Error& error) {
  constexpr std::size_t max_named = 4096;
  const auto ranks = std::span(error.ranks()).first(std::min(error.ranks().size(), max_named));
  std::vector<std::byte> body;
  append(body, std::as_bytes(team.peers()));
  append(body, std::as_bytes(ranks));
  append(body, text_bytes(error.reason()));
  port.send(AbortHead{.code = error.code(),
                      .rank_count = static_cast<std::uint16_t>(ranks.size()),
                      .member_count = static_cast<std::uint32_t>(team.peers().size()),
                      .context = context},
            body);
}

/// What `send_abort` sent.
struct Abort {
  std::vector<int> members;
  Error error;
};

inline Abort read_abort(const Frame& frame, const Team& world) {
  const auto head = head_of<AbortHead>(frame);
  Bytes body = frame.body;
  const auto take_ranks = [&body](std::size_t count) {
    const Bytes bytes = take_bytes(body, count * sizeof(int));
    std::vector<int> ranks(count);
    copy_bytes(std::as_writable_bytes(std::span(ranks)).data(), bytes);
    return ranks;
  };
  const std::vector<int> members = take_ranks(head.member_count);
  const std::vector<int> named = take_ranks(head.rank_count);
  const auto exists = [&](int peer) { return peer >= 0 && peer < world.size(); };
  expect(members.empty() || (std::ranges::all_of(members, exists) &&
                             std::ranges::count(members, world.rank()) == 1),
         "it named a group that cannot be");
  return {members, failure(head.code, text_of(body), named)};
}

}  // namespace antiphon
