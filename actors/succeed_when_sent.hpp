#pragma once

#include "actors/ledger.hpp"
#include "actors/routing/router.hpp"

#include <concepts>
#include <memory>

// A process may exit as soon as an operation has succeeded. So an operation succeeds only when its
// last frames have left the process.

namespace antiphon {

template <class Kind>
void wait_for_unsent_frames(Ledger& ledger, const std::shared_ptr<Kind>& operation, Port& port) {
  // To fail a receive or a `shrink` now would lose its message or its new group.
  operation->cannot_fail =
      std::same_as<Kind, ReceiveOperation> || std::same_as<Kind, ShrinkOperation>;
  port.when_sent([&ledger, &port, operation](bool was_sent) {
    // A peer that has gone fails a send. Any other operation no longer needs it.
    if (!was_sent && std::same_as<Kind, SendOperation>) {
      ledger.fail(*operation, operation->team->error_for(port.peer(), *port.departure()));
    } else if (--operation->pending_flushes == 0) {
      ledger.succeed(*operation);
    }
  });
  ++operation->pending_flushes;
}

/// Succeeds once the frames that have been posted to `port` so far are sent.
template <class Kind>
void succeed_when_sent(Ledger& ledger, const std::shared_ptr<Kind>& operation, Port& port) {
  port.has_sent_all() ? ledger.succeed(*operation)
                      : wait_for_unsent_frames(ledger, operation, port);
}

/// The same for the ports to all members of the operation's group.
template <class Kind>
void succeed_when_sent(Ledger& ledger, const std::shared_ptr<Kind>& operation, Router& router) {
  router.for_each_open_port([&](Port& port) {
    if (port.peer() != router.rank() && !port.has_sent_all() &&
        operation->team->contains(port.peer())) {
      wait_for_unsent_frames(ledger, operation, port);
    }
  });
  if (operation->pending_flushes == 0) {
    ledger.succeed(*operation);
  }
}

}  // namespace antiphon
