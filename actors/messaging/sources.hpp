#pragma once

#include "actors/operation.hpp"
#include "actors/routing/router.hpp"

#include <optional>
#include <string>
#include <vector>

// The ranks that could answer a receive.

namespace antiphon {

/// Those that it names, as ranks of its group.
[[nodiscard]] std::vector<int> ranks_named_by(const ReceiveOperation& receive);
/// "a message with tag 7 from rank 2"
[[nodiscard]] std::string describe(const ReceiveOperation& receive);

/// Opens a port to each. Without one, the receive would not hear that a sender has gone.
void watch_senders(Router& router, const ReceiveOperation& receive);
/// Its failure, if all have said their last. For any source, this rank itself does not count.
[[nodiscard]] std::optional<Error> silence_of_all_senders(const Router& router,
                                                          const ReceiveOperation& receive);

}  // namespace antiphon
