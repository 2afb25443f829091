#!/usr/bin/env bash
# Runs a job of processes on this host, without MPI.
#
#   ranks.sh [--apart] [--victim] RANKS COMMAND...
#
# With --apart, NCCL sees each process as a host of its own, so the processes can share a GPU. With
# --victim, the last process is expected to die or to stop, and its exit status is ignored.
set -euo pipefail

apart='' victim=''
while [[ $1 == --* ]]; do
  declare "${1#--}=1"
  shift
done
ranks=$1
shift

# The port is below the ephemeral range, and differs between jobs that run side by side.
export WORLD_SIZE=$ranks MASTER_ADDR=127.0.0.1 MASTER_PORT=$((12000 + $$ % 20000))
processes=()
trap 'kill -KILL "${processes[@]}" 2>/dev/null || true' EXIT
for ((rank = 0; rank < ranks; ++rank)); do
  env RANK=$rank ${apart:+NCCL_HOSTID=rank-$rank NCCL_SOCKET_IFNAME=lo} "$@" &
  processes+=($!)
done
for ((rank = 0; rank < ranks - ${victim:-0}; ++rank)); do
  wait "${processes[rank]}"
  unset 'processes[rank]'
done
