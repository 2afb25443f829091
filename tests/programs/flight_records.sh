#!/usr/bin/env bash
# Checks what `antiphon-info --flight-records` says about a job that hangs.
#
#   flight_records.sh ANTIPHON_INFO HANGING_JOB
set -euo pipefail
info=$1 ranks=$(dirname "$0")/../gpu/ranks.sh
folder=$(mktemp -d)
trap 'kill $(jobs -p) 2>/dev/null || true; wait; rm -rf "$folder"' EXIT
export ANTIPHON_FLIGHT_RECORDS=$folder/records

# has PATTERN... checks the report. In a pattern, a dot matches a newline too.
has() {
  report=$("$info" --flight-records "$ANTIPHON_FLIGHT_RECORDS" 2>&1) || true
  for pattern in "$@"; do
    [[ $report =~ $pattern ]] || return 1
  done
}
expect() { has "$@" || { echo "expected $*, in: $report" && false; }; }

mkdir "$ANTIPHON_FLIGHT_RECORDS"
expect 'has no flight records'

# This job's records stay in the folder, and must not appear in the next job's report.
"$ranks" 2 "$info" >/dev/null
expect 'records of 2 ranks' 'No operation has failed'

"$ranks" 4 "$2" &
line=$'[^\n]*\n'
expected=(
  'records of 4 ranks'
  "barrier\(\) #[0-9]+ in \"a.nb\", in a group of 4$line  pending for$line  called by: ranks 0, 1, 3$line  missing: rank 2 $line    its latest recorded call: recv\(from rank 0, tag 5\), pending"
  "on key 7, in a group of 2$line$line  called by: rank 1$line  missing: rank 0 \(world rank 0,"
  "on key 7, in a group of 2$line$line  called by: rank 0$line  missing: rank 1 \(world rank 3,"
  "on key 8, in a group of 2$line  failed: ${line}  called by: rank 1$line  missing: rank 0 \(world rank 2,"
  "subgroup$line  pending for$line  called by: rank 0$line  missing: rank 1 \(world rank 3,"
  "tag 5\), on world rank 2,$line$line  peer: rank 0"
)
until has "${expected[@]}" || ((SECONDS > 100)); do sleep 0.2; done
expect "${expected[@]}"
# The world's second barrier only waits behind the first, and the other operations are routine.
[[ $(grep -c '^[a-z]' <<<"$report") == 6 ]]

kill $! && wait
rm "$ANTIPHON_FLIGHT_RECORDS/flight-record-2-0.json"
expect 'missing: rank 2, which has no flight record'
echo '{"version": 2}' >"$ANTIPHON_FLIGHT_RECORDS/flight-record-2-0.json"
expect 'flight-record-2-0.json: its format version is 2' 'records of 3 ranks'
