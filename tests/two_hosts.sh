#!/usr/bin/env bash
# Runs a program as the ranks of two hosts, a and b, which are network namespaces joined by a veth
# pair named `cable`. The namespaces end with their processes, and leave the machine's own network
# alone.
#
#   two_hosts.sh 4|6|name "a a b b" PROGRAM [ARGUMENT...]
#
# With `name`, MASTER_ADDR is a host name that resolves to 127.0.1.1 on its own host. CABLE_RATE,
# such as 1gbit, limits the link's rate in each direction.
set -euo pipefail
# shellcheck source=tests/support/hosts.sh
source "$(dirname "$0")/support/hosts.sh"
family=$1
read -ra hosts <<<"$2"
shift 2
connect_hosts "$family"

export WORLD_SIZE=${#hosts[@]} MASTER_PORT=29500 ANTIPHON_SECRET=${ANTIPHON_SECRET-two-hosts}
case $family in
  4) export MASTER_ADDR=10.0.0.1 ;;
  6) export MASTER_ADDR=fd00::1 ;;
  name)
    export MASTER_ADDR=host-a
    name_hosts
    ;;
esac
ranks=()
for rank in "${!hosts[@]}"; do
  if [[ ${hosts[rank]} == a ]]; then
    RANK=$rank "${a[@]}" "$@" &
  else
    RANK=$rank "${b[@]}" "$@" &
  fi
  ranks+=($!)
done
status=0
for process in "${ranks[@]}"; do
  wait "$process" || status=1
done
exit $status
