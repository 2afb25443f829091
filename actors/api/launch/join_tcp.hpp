#pragma once

#include "actors/api/launch/census.hpp"
#include "runtime/system/log.hpp"
#include "transport/transport.hpp"

#include <memory>
#include <vector>

namespace antiphon {

struct NetworkLinks {
  std::unique_ptr<Transport> transport;  ///< Null if this rank has no peers that need it.
  std::vector<bool> encrypted;           ///< By peer. Empty unless the links are TCP.
};

/// Every rank calls it.
NetworkLinks connect_tcp(Rendezvous& rendezvous, const Census& census,
                         const std::vector<int>& peers, const Log& log);

}  // namespace antiphon
