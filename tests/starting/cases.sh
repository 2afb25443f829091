#!/usr/bin/env bash
# Starts jobs as launchers and users do, on two hosts that are network namespaces.
#
#   cases.sh CASE RANK_PROGRAM
# shellcheck disable=SC2317  # The cases are called by name.
set -euo pipefail
# shellcheck source=tests/support/hosts.sh
source "$(dirname "$0")/../support/hosts.sh"
program=$2
declare -A processes
export ANTIPHON_LAUNCH_TIMEOUT=60 ANTIPHON_TIMEOUT=60

# start NAME a|b [VARIABLE=VALUE...] [argument=value...]
start() {
  local name=$1 host=("${a[@]}") word variables=() arguments=()
  [[ $2 == a ]] || host=("${b[@]}")
  for word in "${@:3}"; do
    if [[ $word == [[:upper:]]* ]]; then variables+=("$word"); else arguments+=("$word"); fi
  done
  "${host[@]}" env "${variables[@]}" "$program" "${arguments[@]}" >"$scratch/$name.out" 2>"$scratch/$name.err" &
  processes[$name]=$!
}

give_up() {
  echo "FAILED at line ${BASH_LINENO[-3]}: $1"
  tail "$scratch"/*.out "$scratch"/*.err
  exit 1
}

# ends NAME STATUS STREAM [TEXT...]: the process ends with STATUS, and has written each TEXT.
ends() {
  local status=0 text
  wait "${processes[$1]}" || status=$?
  ((status == $2)) || give_up "$1 ended with the status $status"
  for text in "${@:4}"; do
    grep -qF -- "$text" "$scratch/$1.$3" || give_up "$1 did not say \"$text\""
  done
}

succeeds() {
  ends "$1" 0 out "${@:2}"
  [[ ! -s $scratch/$1.err ]] || give_up "$1 wrote to stderr"
}

fails() { ends "$1" 1 err "${@:2}"; }

both_succeed() {
  succeeds 0 "a job of 2, with the sum 3" "$@"
  succeeds 1 "a job of 2, with the sum 3" "$@"
}

# start_pair HOST_OF_RANK_1 WORD...: rank 0 is on host a.
start_pair() {
  start 0 a RANK=0 WORLD_SIZE=2 "${@:2}"
  start 1 "$1" RANK=1 WORLD_SIZE=2 "${@:2}"
}

new_store() {
  chmod 755 "$scratch"
  store=$(mktemp -d -p "$scratch")
  chmod 777 "$store"
}

# Waits for the rendezvous, and prints the address on which it listens.
listening_address() {
  until ss -Hltn 'sport = 29500' | grep -q .; do sleep 0.01; done
  ss -Hltn 'sport = 29500' | awk '{print $4}'
}

users() {
  setpriv --reuid 65534 true 2>/dev/null || skip "a process cannot become another user here"
  connect_hosts 4
  export WORLD_SIZE=2 MASTER_PORT=29500
  for address in localhost $(ip address show lo | grep -ow ::1); do
    export MASTER_ADDR=$address
    start 0 a RANK=0 ANTIPHON_TRANSPORT=tcp
    start stranger a RANK=1 ANTIPHON_TRANSPORT=tcp user=65534
    fails stranger "belongs to another user" ANTIPHON_SECRET ANTIPHON_INSECURE
    # This rank skips its own check of the user, so rank 0 is the one that refuses.
    start stranger a RANK=1 ANTIPHON_TRANSPORT=tcp ANTIPHON_INSECURE=1 user=65534
    fails stranger "another job's or user's"
    start 1 a RANK=1 ANTIPHON_TRANSPORT=tcp
    both_succeed
  done

  # A rank does not join another user's rank 0, even if that rank 0 would accept it.
  start 0 a RANK=0 ANTIPHON_INSECURE=1 user=65534
  start 1 a RANK=1
  fails 1 "belongs to another user"
  start 1 a RANK=1 ANTIPHON_INSECURE=yes
  both_succeed

  start 0 a RANK=0 ANTIPHON_SECRET=sesame user=65534
  start 1 a RANK=1 ANTIPHON_SECRET=sesame
  both_succeed "belongs to another user" "not encrypted, since it stays on this host"

  new_store
  start 0 a RANK=0 "store=$store"
  start 1 a RANK=1 "store=$store" user=65534
  fails 0 "rank 1 belongs to another user"
  fails 1 "rank 1 belongs to another user"

  # Rank 1 reads the secret from the store and reports the same user, but its sockets are another's.
  new_store
  start 0 a RANK=0 ANTIPHON_TRANSPORT=tcp "store=$store" caller=1
  start 1 a RANK=1 ANTIPHON_TRANSPORT=tcp ANTIPHON_INSECURE=1 "store=$store" socket_user=65534 caller=1
  until grep -q "refused 127.0.0.1, which belongs to another user" "$scratch/0.err"; do
    kill -0 "${processes[0]}" || give_up "rank 0 did not turn the caller away"
    sleep 0.01
  done
}

encryption() {
  connect_hosts 4
  export MASTER_ADDR=10.0.0.1 MASTER_PORT=29500
  start_pair b ANTIPHON_SECRET=sesame capture=cable
  both_succeed "the link is encrypted" "on the wire: ciphertext"
  start_pair b ANTIPHON_SECRET=sesame ANTIPHON_TLS=0 capture=cable
  both_succeed "not encrypted, since ANTIPHON_TLS" "on the wire: plaintext"
  start_pair b ANTIPHON_INSECURE=1 capture=cable
  both_succeed "not encrypted, since the job has no secret" "on the wire: plaintext"

  # Rank 0 generates the secret, which is not enough for ANTIPHON_TLS=1.
  new_store
  start_pair b ANTIPHON_INTERFACE=cable "store=$store" capture=cable
  both_succeed "the link is encrypted" "on the wire: ciphertext"
  new_store
  start_pair b ANTIPHON_INTERFACE=cable ANTIPHON_TLS=1 "store=$store"
  fails 0 TLS ANTIPHON_SECRET
  fails 1 TLS ANTIPHON_SECRET

  export ANTIPHON_SECRET=sesame ANTIPHON_TRANSPORT=tcp
  start_pair a capture=lo
  both_succeed "not encrypted, since it stays on this host" "on the wire: plaintext"
  start_pair a ANTIPHON_TLS=1 capture=lo
  both_succeed "the link is encrypted" "on the wire: ciphertext"

  # One job has links of both kinds.
  start 0 a RANK=0 WORLD_SIZE=3
  start 1 a RANK=1 WORLD_SIZE=3
  start 2 b RANK=2 WORLD_SIZE=3
  succeeds 0 "the sum 6" "the link is encrypted" "stays on this host"
  succeeds 1 "the sum 6" "the link is encrypted" "stays on this host"
  succeeds 2 "the sum 6" "the link is encrypted"

  start 0 a RANK=0 WORLD_SIZE=2
  start 1 b RANK=1 WORLD_SIZE=2 ANTIPHON_TLS=0
  fails 0 tls=auto tls=0
  fails 1 tls=auto tls=0
}

mpi_starts_alone() {
  connect_hosts 4
  export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 TMPDIR=$scratch
  start 0 a OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=2
  fails 0 "OMPI_COMM_WORLD_SIZE is 2" "MPI_COMM_WORLD has the size 1"
  start 0 a PMI_RANK=0 PMI_SIZE=2 mpi=init
  fails 0 "PMI_SIZE is 2" "MPI_COMM_WORLD has the size 1"
  start 0 a PMI_ID=0 PMI_PORT=localhost:1 mpi=init
  fails 0 "PMI_ID is 0" "MPI_COMM_WORLD has the size 1"
  start 0 a PMIX_RANK=0 PRTE_LAUNCHED=1 mpi=init
  fails 0 "PMIX_RANK is 0" "MPI_COMM_WORLD has the size 1"
  start 0 a SLURM_PROCID=0 SLURM_NTASKS=2 mpi=world
  fails 0 "SLURM_NTASKS is 2" "MPI_COMM_WORLD has the size 1"

  # Open MPI sets PMIX_RANK for itself when it starts alone.
  start 0 a mpi=init
  succeeds 0 "a job of 1"

  for rank in 0 1; do
    mkdir "$scratch/mpi-$rank"
    start $rank a "TMPDIR=$scratch/mpi-$rank" SLURM_PROCID=$rank SLURM_NTASKS=2 SLURM_STEP_NUM_NODES=1 \
      MASTER_PORT=29500 mpi=init
  done
  both_succeed
}

rank_only_launchers() {
  connect_hosts 4
  for variable in PMI_ID PMIX_RANK; do
    for rank in 0 1; do
      start $rank a $variable=$rank
      fails $rank "$variable is $rank" WORLD_SIZE
    done
    for rank in 0 1; do
      start $rank a $variable=$rank WORLD_SIZE=2 MASTER_ADDR=localhost MASTER_PORT=29500
    done
    both_succeed
  done

  # `srun --mpi=pmix` sets the variable too. Under `prterun`, Slurm's describe only its daemons.
  local step=(SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=2 SLURM_STEP_NUM_NODES=1)
  for rank in 0 1; do start $rank a "${step[@]}" SLURM_PROCID=$rank PMIX_RANK=$rank; done
  both_succeed
  start 0 a "${step[@]}" SLURM_PROCID=0 PMIX_RANK=3 PRTE_LAUNCHED=1
  fails 0 "PMIX_RANK is 3"
}

slurm_batch() {
  connect_hosts 4
  # The batch script, the shell of `salloc`, and a login that has been adopted into the job.
  for step in -5 4294967291 -6 4294967290 -4; do
    start 0 a SLURM_JOB_ID=7 SLURM_STEP_ID=$step SLURM_NTASKS=4 SLURM_PROCID=0 SLURM_JOB_NODELIST=localhost
    succeeds 0 "a job of 1"
  done
}

slurm_rank_0_elsewhere() {
  connect_hosts 4
  name_hosts
  export ANTIPHON_SECRET=sesame SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=3 SLURM_STEP_NUM_NODES=2
  export SLURM_STEP_NODELIST=host-a,host-b
  start 0 b SLURM_PROCID=0
  start 1 a SLURM_PROCID=1
  start 2 b SLURM_PROCID=2
  for rank in 0 1 2; do succeeds $rank "a job of 3, with the sum 6"; done
}

master_on_localhost() {
  connect_hosts 4
  export WORLD_SIZE=2 MASTER_PORT=29500
  for address in localhost 127.0.0.1; do
    start 0 a RANK=0 MASTER_ADDR=$address ANTIPHON_SECRET=sesame caller=1
    start 1 b RANK=1 MASTER_ADDR=10.0.0.1 ANTIPHON_SECRET=sesame caller=1
    both_succeed "the link is encrypted"
  done

  export MASTER_ADDR=localhost
  for setting in ANTIPHON_INSECURE=0 ANTIPHON_INSECURE=1 "ANTIPHON_SECRET=sesame LOCAL_WORLD_SIZE=2" \
    "ANTIPHON_SECRET=sesame ANTIPHON_INTERFACE=lo"; do
    read -ra variables <<<"$setting"
    start 0 a RANK=0 "${variables[@]}"
    [[ $(listening_address) == 127.0.0.1:29500 ]] || give_up "with $setting, rank 0 listens beyond loopback"
    start 1 a RANK=1 "${variables[@]}"
    both_succeed
  done

  start 0 a RANK=0 ANTIPHON_LAUNCH_TIMEOUT=0.1
  fails 0 "rank 1 did not arrive" "an address of rank 0's host as MASTER_ADDR"
}

# translate MATCH: on host b, connections to 192.0.2.1 that match lead to host a.
translate() {
  "${b[@]}" nft -f - <<<"flush ruleset
    table ip nat { chain output { type nat hook output priority -100; ip daddr 192.0.2.1 $1 dnat to 10.0.0.1; }; }" ||
    skip "there is no NAT here"
}

nat() {
  connect_hosts 4
  "${b[@]}" ip route add 192.0.2.1 via 10.0.0.1
  export MASTER_ADDR=192.0.2.1 MASTER_PORT=29500
  start 0 a RANK=0 WORLD_SIZE=2 ANTIPHON_INSECURE=1
  fails 0 "not an address of rank 0's host" "cable (10.0.0.1)"

  # Only the rendezvous is translated, as by a load balancer, and host a's own address works.
  export ANTIPHON_SECRET=sesame
  translate "tcp dport 29500"
  start_pair b caller=1
  both_succeed "the link is encrypted"

  # Host a's own address works only through the translation.
  local refuse="table ip filter { chain output { type filter hook output priority -200;
    ip daddr 10.0.0.1 tcp flags syn reject with tcp reset; }; }"
  translate ""
  "${b[@]}" nft -f - <<<"$refuse"
  start_pair b caller=1
  both_succeed "the link is encrypted"

  # Only the rendezvous can be reached.
  translate "tcp dport 29500"
  "${b[@]}" nft -f - <<<"$refuse"
  "${b[@]}" nft add rule filter output ip daddr 192.0.2.1 tcp dport != 29500 reject with tcp reset
  start_pair b
  fails 0 "reached rank 0 at 192.0.2.1" "MASTER_ADDR must be"
  fails 1 "reached rank 0 at 192.0.2.1" "MASTER_ADDR must be"
}

# route_by_link_local HOST_NUMBER COMMAND_PREFIX...: the IPv4 default route leads nowhere.
route_by_link_local() {
  "${@:2}" ip link add uplink type veth
  "${@:2}" ip address add "169.254.7.$1/16" dev uplink
  "${@:2}" ip link set uplink up
  "${@:2}" ip route add default via 169.254.7.9
  "${@:2}" ip -6 route add default via fd00::9
}

default_route() {
  connect_hosts 6
  route_by_link_local 1 "${a[@]}"
  route_by_link_local 2 "${b[@]}"
  new_store
  start_pair b "store=$store"
  both_succeed

  # An interface with both kinds of address is given by its name.
  "${a[@]}" ip address add 169.254.8.1/32 dev cable
  "${b[@]}" ip address add 169.254.8.2/32 dev cable
  new_store
  start_pair b ANTIPHON_INTERFACE=cable "store=$store"
  both_succeed
}

addresses_as_typed() {
  connect_hosts 6
  export MASTER_PORT=29500
  for address in $'127.0.0.1\r' 'localhost ' ' LOCALHOST' '[::1]'; do
    start_pair a "MASTER_ADDR=$address"
    both_succeed
  done
  # As from a file with the line endings of Windows.
  start 0 a $'RANK=0\r' $'WORLD_SIZE=2\r' $'MASTER_ADDR=[fd00::1]\r' $'MASTER_PORT=29500\r' \
    $'ANTIPHON_SECRET=sesame\r' $'ANTIPHON_JOB_NAME=run\r' $'ANTIPHON_INTERFACE=cable\r'
  start 1 b RANK=1 WORLD_SIZE=2 MASTER_ADDR=fd00::1 ANTIPHON_SECRET=sesame ANTIPHON_JOB_NAME=run
  both_succeed

  for address in 127.0.0.1:29500 localhost:29500 '[::1]:29500' tcp://localhost 'host a' 10.0.0.256; do
    start_pair a "MASTER_ADDR=$address" ANTIPHON_SECRET=sesame
    fails 0 "MASTER_ADDR or \`master_address\` is \"$address\"" MASTER_PORT
    fails 1 "MASTER_ADDR or \`master_address\` is \"$address\"" MASTER_PORT
  done
}

warnings() {
  connect_hosts 4
  start 0 a ANTIPHON_TSL=1
  ends 0 0 err "antiphon: rank 0: warning: the environment variable ANTIPHON_TSL is unknown"
  start 0 a ANTIPHON_TSL=1 ANTIPHON_LOG=off
  succeeds 0
  start 0 a ANTIPHON_SECERT=sesame RANK=0 WORLD_SIZE=2 MASTER_ADDR=10.0.0.1 MASTER_PORT=29500
  fails 0 "the job has no secret" "ANTIPHON_SECERT is unknown"
}

"$1"
