#!/usr/bin/env bash
# Runs train_elastic under mpirun on this host, and kills, restarts and adds processes meanwhile.
#
#   examples/elastic/demo.sh PATH_OF_TRAIN_ELASTIC RANKS [options of train_elastic]
set -euo pipefail

folder=$(mktemp -d)
log=$folder/log
train=("$1" --store "$folder" --listen 127.0.0.1:0 "${@:3}")
ANTIPHON_SECRET=$(od -An -N16 -tx1 /dev/urandom | tr -d ' ')
export ANTIPHON_SECRET ANTIPHON_LOG=${ANTIPHON_LOG:-off}
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1

started=()
clean_up() {
  kill "${started[@]}" 2>/dev/null || true
  wait
  rm -rf "$folder"
}
trap clean_up EXIT

# Prints the log's new lines until one matches PATTERN. Fails if the training has failed or ended.
touch "$log"
exec 3<"$log"
await() {
  local part line=
  while true; do
    if IFS= read -r part <&3; then
      line+=$part
      # Open MPI 4's mpirun prints a PMIX ERROR for each process that it loses.
      [[ $line == process* || $line == *'PMIX ERROR'* ]] || echo "$line"
      [[ $line != *NOT* && $line != train_elastic:* ]] || exit 1
      [[ ! $line =~ $1 ]] || return 0
      [[ $line != 'test accuracy:'* ]] || exit 0
      line=
    else
      line+=$part
      [[ -n $(jobs -r) || -z ${has_ended-} ]] || exit 1
      [[ -n $(jobs -r) ]] || has_ended=1
      sleep 0.02
    fi
  done
}

kill_rank() {
  local process
  process=$(awk -v rank="$1" '/^process/ && $5 == rank { last = $2 } END { print last }' "$log")
  echo "--- killing rank $1 (process $process)"
  kill -KILL "$process"
}

start_newcomer() {
  echo "--- $1"
  # In a subshell, so that this shell does not report a kill.
  ("${train[@]}" --join >>"$log" 2>&1 &
    trap 'kill $! 2>/dev/null' TERM
    wait) 2>/dev/null &
  started+=($!)
}

mpirun --enable-recovery --oversubscribe --bind-to none --quiet -n "$2" "${train[@]}" >>"$log" 2>&1 &
started+=($!)

await '^epoch'
start_newcomer "adding a process"
await 'joined: \[[0-9]'
await '^epoch'
kill_rank 0
await 'left: \[[0-9]'
start_newcomer "restarting it"
await 'joined: \[[0-9]'
await '^epoch'
kill_rank 1
start_newcomer "restarting it at once"
await '^test accuracy:'
