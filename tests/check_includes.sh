#!/usr/bin/env bash
# Runs scripts/check-includes on small trees, each of which has one file with one include.
set -euo pipefail

check_includes=$(dirname "$0")/../scripts/check-includes
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
failures=0

# expect COMPLAINT FILE INCLUDE. With an empty COMPLAINT, the check must pass.
expect() {
  local complaint=$1 file=$2 include=$3 root output status=0
  root=$(mktemp -d -p "$work")
  mkdir -p "$root"/{actors,transport,runtime,include} "$root/$(dirname "$file")"
  printf '#include <vector>\n#include %s\n' "$include" >"$root/$file"
  output=$("$check_includes" "$root" 2>&1) || status=$?
  if [[ -z $complaint && $status == 0 && -z $output ]] ||
    [[ -n $complaint && $status == 1 && $output == "$file:"*"$complaint"* ]]; then
    return
  fi
  echo "$file with $include: expected \"$complaint\", got status $status and \"$output\""
  failures=$((failures + 1))
}

expect '' actors/training/a.cpp '"actors/api/b.hpp"'
expect '' actors/rank/matching/a.cpp '"actors/rank/membership/b.hpp"'
expect '' actors/worker/a.cpp '"actors/messages.hpp"'
expect '' actors/transport/a.cpp '"transport/link.hpp"'
expect '' runtime/a.cpp '<antiphon/future.hpp>'
expect 'is not below' actors/api/a.cpp '"actors/training/b.hpp"'
expect 'is not below' actors/operations/a.hpp '"actors/messages.hpp"'
expect 'is not below' runtime/kernels/a.cu '"transport/link.hpp"'
expect 'is not below' transport/a.cpp '<actors/protocol/b.hpp>'
expect 'is not below' include/antiphon/a.hpp '"runtime/b.hpp"'
expect 'is not below' actors/rank/a.cpp '"actors/worker/b.hpp"'
expect 'is not below' actors/worker/a.cpp '"actors/rank/b.hpp"'
expect 'is not below' actors/transport/a.cpp '"actors/rank/b.hpp"'

expect 'is in no layer' actors/a.cpp '<string>'
expect 'is in no layer' actors/other/a.hpp '<string>'
expect 'not the full path' runtime/a.cpp '"tests/support/check.hpp"'
expect 'not the full path' runtime/a.cpp '"runtime/../transport/link.hpp"'

expect '' actors/rank/a.cpp '"transport/frame.hpp"'
expect '' actors/rank/a.cpp '"transport/nccl/library.hpp"'
expect 'by the rule' actors/rank/a.cpp '"transport/link.hpp"'
expect 'by the rule' actors/rank/matching/a.cpp '"transport/shm/heap.hpp"'

queue=actors/rank/collectives/collective_queue
expect '' actors/rank/collectives/backend.cpp '"runtime/kernels/gpu.hpp"'
expect 'by the rule' $queue.cpp '"runtime/kernels/gpu.hpp"'
expect 'by the rule' $queue.hpp '"transport/nccl/library.hpp"'
expect 'by the rule' ${queue}s.cpp '"actors/operations/staging.hpp"'

expect '' actors/algorithms/a.cpp '"runtime/kernels/kernel.hpp"'
expect 'by the rule' actors/algorithms/a.cpp '"transport/frame.hpp"'
expect 'by the rule' actors/algorithms/schedules/a.cpp '"runtime/loop/clock.hpp"'

expect '' runtime/loop/a.hpp '<caf/actor.hpp>'
expect '' actors/api/rank_system.cpp '<caf/actor.hpp>'
expect '' include/antiphon/caf.hpp '<caf/actor.hpp>'
expect '' include/antiphon/detail/caf_types.hpp '<caf/actor.hpp>'
expect 'by the rule' actors/messages.hpp '<caf/actor.hpp>'
expect 'by the rule' include/antiphon/future.hpp '<caf/actor.hpp>'

((failures == 0))
