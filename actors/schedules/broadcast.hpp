#pragma once

#include "actors/schedules/schedule.hpp"

namespace antiphon {

/// For small buffers: the barrier, in which the frames from the root's side carry the data.
Schedule doubling_broadcast(int rank, int size, int root);

/// For large buffers: a binary tree, so that no rank sends a segment more than twice.
Schedule tree_broadcast(int rank, int size, int root);

}  // namespace antiphon
