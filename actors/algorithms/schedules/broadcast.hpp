#pragma once

#include "actors/algorithms/schedules/hosts.hpp"
#include "actors/algorithms/schedules/schedule.hpp"

namespace antiphon {

/// The barrier, in which the frames from the root's side carry `blocks` blocks of `space`.
Schedule doubling_broadcast(int rank, int size, int root, Space space = Space::output,
                            int blocks = 1);

/// A binary tree of hosts, and one of ranks within each: a segment enters each host once, and no
/// rank sends it more than twice on either tree.
Schedule tree_broadcast(int rank, const Hosts& hosts, int root);

}  // namespace antiphon
