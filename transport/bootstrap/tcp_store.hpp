#pragma once

#include "transport/bootstrap/store_rendezvous.hpp"
#include "transport/bootstrap/tcp_rendezvous.hpp"

// The store that rank 0 serves over TCP. After the handshake, a client and the server exchange
// length-prefixed messages. A request is a list of `Fields`:
//
//     request                 reply
//     RankClaim, "0"          two fields: a packed Error or "" for success, and ""
//     "insert", key, value    "+" if the value was inserted, else "-"
//     "get", key              "+" and the value, or "-"
//     "wait", key             an empty message when that key or the failure key is set
//
// The claim comes first. Its request and reply are the same in every release, so that ranks of
// different releases can report that. The next request after a "wait" cancels the wait.

namespace antiphon {

/// Rank 0's store, which serves the other ranks while rank 0 is in its `wait`. `address` is the
/// address to listen on, or empty for all addresses. `hint` goes into the error of a timeout.
/// Throws `std::system_error` if listening fails.
std::unique_ptr<BootstrapStore> serve_tcp_store(const TcpRendezvousConfig& config,
                                                const std::string& address, std::string hint);

/// Connects to rank 0's store, and retries until `deadline`. Throws `Error`.
std::unique_ptr<BootstrapStore> connect_to_tcp_store(const TcpRendezvousConfig& config,
                                                     TimePoint deadline);

}  // namespace antiphon
