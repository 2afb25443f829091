#pragma once

#include "actors/rank/rank_state.hpp"

#include <optional>
#include <string>
#include <vector>

namespace antiphon {

/// The senders that `receive` names, as ranks of its group, in order.
[[nodiscard]] std::vector<int> named_senders(const ReceiveOperation& receive);

/// "a message with tag 7 from rank 2"
[[nodiscard]] std::string describe_awaited_message(const ReceiveOperation& receive);

/// The failure of `receive` if all its possible senders have stopped sending. For an any-source
/// receive, this rank itself does not count.
[[gnu::cold, gnu::noinline]] [[nodiscard]] std::optional<Error> all_senders_gone(
    const PeerTable& peers, const ReceiveOperation& receive);

}  // namespace antiphon
