#!/usr/bin/env bash
# Runs a program as the ranks of two hosts, a and b, which are network namespaces joined by a cable.
# They end with their processes, and touch nothing of the machine's own network.
#
#   two_hosts.sh 4|6|name "a a b b" PROGRAM [ARGUMENT...]
#
# With `name`, the ranks meet at a host name, which on its own host means 127.0.1.1. CABLE_RATE, such
# as 1gbit, limits what the cable carries each way.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

skip() {
  echo "SKIPPED: $1"
  exit 77
}

if [[ $1 != inside ]]; then
  namespace=(unshare --net --mount)
  "${namespace[@]}" true 2>/dev/null || namespace+=(--map-root-user)
  "${namespace[@]}" ip link add type veth 2>/dev/null || skip "network namespaces cannot be made here"
  exec "${namespace[@]}" "$0" inside "$@"
fi
family=$2
read -ra hosts <<<"$3"
shift 3

unshare --net --mount sleep infinity &
holder=$!
trap 'kill $(jobs -p) 2>/dev/null || true' EXIT
while [[ $(</proc/$holder/comm) != sleep ]]; do sleep 0.01; done
a=(env)
b=(nsenter --target "$holder" --net --mount "--wd=$PWD")

# set_up HOST_NUMBER COMMAND_PREFIX...
set_up() {
  local number=$1
  shift
  "$@" ip link set lo up
  # An interface that comes first and leads nowhere: a rank must not advertise it.
  "$@" ip address add "10.99.$number.1/24" dev decoy
  if [[ $family != 6 ]]; then
    "$@" ip address add "10.0.0.$number/24" dev cable
  else
    "$@" ip address add "fd00::$number/64" dev cable nodad || skip "there is no IPv6 here"
  fi
  [[ -z ${CABLE_RATE-} ]] || "$@" tc qdisc add dev cable root tbf rate "$CABLE_RATE" burst 16kb latency 100ms
  "$@" ip link set decoy up
  "$@" ip link set cable up
}
"${a[@]}" ip link add decoy type veth
"${b[@]}" ip link add decoy type veth
ip link add cable type veth peer name cable netns "$holder"
set_up 1 "${a[@]}"
set_up 2 "${b[@]}"

export WORLD_SIZE=${#hosts[@]} MASTER_PORT=29500 ANTIPHON_SECRET=${ANTIPHON_SECRET-two-hosts}
case $family in
  4) export MASTER_ADDR=10.0.0.1 ;;
  6) export MASTER_ADDR=fd00::1 ;;
  name)
    export MASTER_ADDR=host-a
    # shellcheck disable=SC2016
    name_as='file=$(mktemp) && echo "$0 host-a" >"$file" && mount --bind "$file" /etc/hosts && rm "$file"'
    "${a[@]}" sh -c "$name_as" 127.0.1.1 || skip "a namespace cannot have an /etc/hosts of its own"
    "${b[@]}" sh -c "$name_as" 10.0.0.1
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
