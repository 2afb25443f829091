#pragma once

#include "actors/algorithms/schedules/hosts.hpp"
#include "actors/algorithms/schedules/schedule.hpp"

// All follow the pairwise tree, so they give the same bits. With `premultiply`, the input is first
// multiplied by the rank's factor.

namespace antiphon {

/// Every level exchanges the whole buffer. The result goes to `result`, and is left unfinished if
/// that is `partial`.
Schedule doubling_all_reduce(int rank, int size, bool premultiply, Space result);

/// Every level but the last gives half of what a rank holds away, the last exchanges what is left,
/// and the results come back the same way: each rank sends less than twice the buffer. Where hosts
/// follow the tree, so does each host.
///
/// If it `halves_all`, so does the last level. That is also the case if it `lends`: nothing is then
/// overwritten while a peer may be reading it, and a closing signal says that it has been read.
Schedule halving_all_reduce(int rank, int size, bool premultiply, bool halves_all, bool lends);

/// For hosts that cut across the tree, between which halving would go back and forth. Only the
/// partial results that the tree's order demands leave a host, and the result enters each once.
Schedule tree_all_reduce(int rank, const Hosts& hosts, bool premultiply);

/// The steps of `halving_all_reduce` that lead to `root`.
Schedule halving_reduce(int rank, int size, bool premultiply, int root);

}  // namespace antiphon
