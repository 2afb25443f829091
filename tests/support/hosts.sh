# shellcheck shell=bash
# Makes two hosts, a and b, which are network namespaces joined by a veth pair named `cable`. The
# namespaces end with the script that sources this file, and leave the machine's own network alone.
# The script then runs on host a, and "${b[@]}" COMMAND runs a command on host b.
PATH=$PATH:/usr/sbin:/sbin

skip() {
  echo "SKIPPED: $1"
  exit 77
}

if [[ ${1-} != inside ]]; then
  namespace=(unshare --net --mount)
  "${namespace[@]}" true 2>/dev/null || namespace+=(--map-root-user)
  "${namespace[@]}" ip link add type veth 2>/dev/null || skip "network namespaces cannot be made here"
  exec "${namespace[@]}" "$0" inside "$@"
fi
shift

unshare --net --mount sleep infinity &
holder=$!
scratch=$(mktemp -d)
trap 'kill $(jobs -p) 2>/dev/null || true; rm -rf "$scratch"' EXIT
while [[ $(</proc/$holder/comm) != sleep ]]; do sleep 0.01; done
a=(env)
b=(nsenter --target "$holder" --net --mount "--wd=$PWD")

# set_up_host FAMILY HOST_NUMBER COMMAND_PREFIX...
set_up_host() {
  local family=$1 number=$2
  shift 2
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

# connect_hosts 4|6: gives them 10.0.0.1 and 10.0.0.2, or fd00::1 and fd00::2.
connect_hosts() {
  "${a[@]}" ip link add decoy type veth
  "${b[@]}" ip link add decoy type veth
  ip link add cable type veth peer name cable netns "$holder"
  set_up_host "$1" 1 "${a[@]}"
  set_up_host "$1" 2 "${b[@]}"
}

# Names the hosts host-a and host-b. On its own host, each name resolves to 127.0.1.1.
name_hosts() {
  printf '127.0.1.1 host-a\n10.0.0.2 host-b\n' >"$scratch/hosts-a"
  printf '10.0.0.1 host-a\n127.0.1.1 host-b\n' >"$scratch/hosts-b"
  { "${a[@]}" mount --bind "$scratch/hosts-a" /etc/hosts && "${b[@]}" mount --bind "$scratch/hosts-b" /etc/hosts; } ||
    skip "a namespace cannot have an /etc/hosts of its own"
}
