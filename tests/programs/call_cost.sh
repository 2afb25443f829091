#!/usr/bin/env bash
# Counts the instructions and allocations of small operations, and fails if one is above its limit.
# The counts are for both ranks together, and do not depend on the machine's speed.
#
#   call_cost.sh PROGRAM
set -euo pipefail

program=$1
repetitions=1000
profile=$(mktemp)
trap 'rm -f "$profile"' EXIT
status=0

# check OPERATION MOST_INSTRUCTIONS MOST_ALLOCATIONS
check() {
  local allocations instructions
  allocations=$(valgrind --quiet --tool=callgrind --callgrind-out-file="$profile" \
    --toggle-collect='*measured_calls*' "$program" "$1" $repetitions)
  instructions=$(($(sed -n 's/^summary: //p' "$profile") / repetitions))
  echo "$1: $instructions instructions (at most $2), $allocations allocations (at most $3)"
  ((instructions > 0 && instructions <= $2 && allocations <= $3)) || status=1
}

# The limits on instructions leave 10 % for other versions of the C library.
check all_reduce 7650 2
check posted_receive 4750 2
check late_receive 66500 32
exit $status
