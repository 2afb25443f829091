#pragma once

#include "actors/algorithms/schedules/hosts.hpp"
#include "actors/algorithms/schedules/schedule.hpp"

namespace antiphon {

/// At each level, ranks swap the blocks that they have so far. All blocks end up in `space`.
Schedule doubling_all_gather(int rank, int size, Space space);

/// Each block goes from its owner to the ranks of its host, and to one rank of every other host,
/// which passes it on there. The ranks of a host share that work.
Schedule relayed_all_gather(int rank, const Hosts& hosts);

Schedule direct_gather(int rank, int size, int root);

}  // namespace antiphon
