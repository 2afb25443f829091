#!/usr/bin/env bash
# Tries one launcher on two hosts, with two ranks on each. scripts/test-launchers prepares for it.
#
#   run.sh slurm | mpich | openmpi | torchrun
set -euo pipefail
# shellcheck source=tests/support/hosts.sh
source "$(dirname "$0")/../support/hosts.sh"
connect_hosts 4
name_hosts
export ANTIPHON_SECRET=for-launchers ANTIPHON_LAUNCH_TIMEOUT=100
info=$PWD/build/release/bin/antiphon-info

# `ssh [OPTION...] HOST COMMAND...` runs COMMAND in that host's namespaces, under that host's name.
ssh=$scratch/ssh
cat >"$ssh" <<END
#!/bin/bash
while [[ \$1 == -* ]]; do shift; done
[[ \$1 == host-a ]] && process=$$ || process=$holder
exec nsenter --target \$process --net --mount "--wd=$PWD" unshare --uts bash -c "hostname \$1; \${*:2}"
END
chmod +x "$ssh"

# expect TITLE PATTERN COMMAND... checks that COMMAND succeeds, and that its output matches.
expect() {
  local output
  if ! output=$("${@:3}" 2>&1) || [[ ! $output =~ $2 ]]; then
    printf 'FAILED: %s\n%s\n' "$1" "$output"
    exit 1
  fi
  echo "works: $1"
}

# links_by TRANSPORT prints the pattern of antiphon-info's output, for that transport between the hosts.
links_by() { echo "0 +1 +shm .*0 +2-3 +$1 .*Every link works"; }

case $1 in
  slurm)
    # shellcheck source=tests/launchers/slurm.sh
    source "$(dirname "$0")/slurm.sh"
    ;;
  mpich)
    mpiexec=(build/launchers/mpich/bin/mpiexec -launcher ssh -launcher-exec "$ssh" -localhost 10.0.0.1)
    expect "MPICH on one host" '0 +1-3 +shm .*Every link works' "${mpiexec[@]}" -n 4 "$info"
    expect "MPICH on two hosts" "$(links_by tcp)" env MASTER_ADDR=host-a MASTER_PORT=29500 \
      "$ssh" host-a "${mpiexec[@]}" -hosts host-a:2,host-b:2 -n 4 "$info"
    ;;
  openmpi)
    export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
    export PRTE_MCA_plm_ssh_agent=$ssh PRTE_MCA_oob_tcp_if_include=cable OMPI_MCA_btl_tcp_if_include=cable
    mpiexec=("$ssh" host-a "$PWD/build/launchers/openmpi/bin/mpiexec" --bind-to none --host "host-a:2,host-b:2")
    expect "Open MPI 5 on two hosts" "$(links_by mpi)" "${mpiexec[@]}" -n 4 "$info"
    ;;
  torchrun)
    export PYTHONPATH=$PWD/build/release/python GLOO_SOCKET_IFNAME=cable OMP_NUM_THREADS=1
    on_two_nodes() {
      local torchrun=("$ANTIPHON_PYTHON" -m torch.distributed.run --nnodes 2 --nproc-per-node 2 --master-addr host-a)
      "$ssh" host-b "${torchrun[@]}" --node-rank 1 "$@" &
      "$ssh" host-a "${torchrun[@]}" --node-rank 0 "$@" && wait $!
    }
    expect "torchrun on two nodes" "$(links_by tcp)" on_two_nodes --no-python "$info"
    expect "DDP under torchrun on two nodes" 'result: ' on_two_nodes examples/pytorch/ddp.py antiphon
    ;;
  *) echo "there is no launcher \"$1\"; expected slurm, mpich, openmpi or torchrun" >&2 && exit 2 ;;
esac
