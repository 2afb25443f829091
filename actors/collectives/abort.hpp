#pragma once

#include "actors/operation.hpp"
#include "actors/routing/port.hpp"

#include <algorithm>
#include <vector>

namespace antiphon {

/// Tells a peer that this rank has given up on the collectives of `context`, and why.
inline void send_abort(Port& port, Context context, const Error& error) {
  constexpr std::size_t max_ranks = 4096;
  const auto ranks = std::span(error.ranks()).first(std::min(error.ranks().size(), max_ranks));
  std::vector<std::byte> body;
  append(body, std::as_bytes(ranks));
  append(body, text_bytes(error.reason()));
  port.send(AbortHead{.code = error.code(),
                      .rank_count = static_cast<std::uint32_t>(ranks.size()),
                      .context = context},
            body);
}

/// The error that `send_abort` sent.
inline Error error_in_abort(const Frame& frame) {
  const auto head = head_of<AbortHead>(frame);
  Bytes body = frame.body;
  std::vector<int> ranks;
  for (std::uint32_t index = 0; index < head.rank_count; ++index) {
    ranks.push_back(take<int>(body));  // NOLINT(performance-*): the count is not to be trusted
  }
  return failure(head.code, text_of(body), ranks);
}

}  // namespace antiphon
