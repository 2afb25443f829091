#pragma once

#include <string>

namespace antiphon {

/// A member of a group that has gone, and is not known to have shut down.
struct LostRank {
  int rank = 0;
  /// Whether its process is known to have ended. If not, it may be frozen or unreachable.
  bool exited = false;
  std::string reason;  ///< "rank 2 was lost: ..."
};

}  // namespace antiphon
