#!/usr/bin/env bash
# Makes four hosts, and runs all_reduce.py on them. scripts/bench-hosts starts it in new namespaces.
#
#   run.sh PYTHON [options of switch.py]
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin
python=$1
here=$(realpath "$(dirname "$0")")
mount -t tmpfs tmpfs /run # For the names of the network namespaces.

# The switch has real-time priority, so that busy ranks do not add to its delay.
coproc switch { exec chrt --fifo 1 "$python" "$here/switch.py" "${@:2}"; }
read -r -u "${switch[0]}" description
echo "# $description"

for number in 1 2 3 4; do
  host=10.0.0.$number
  ip netns add $host
  ip link set "port$number" netns $host name cable address "02:00:00:00:00:0$number" mtu 9000 up
  ip -netns $host address add $host/24 dev cable
  ip -netns $host link set lo up
done

# `ssh HOST COMMAND...` runs COMMAND in that host's network namespace, under a host name of its own.
ssh=/run/ssh
cat >$ssh <<'END'
#!/bin/bash
while [[ $1 == -* ]]; do shift; done
exec nsenter --net="/run/netns/$1" unshare --uts bash -c "hostname host-${1##*.}; ${*:2}"
END
chmod +x $ssh

export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_plm_rsh_agent=$ssh
export OMPI_MCA_btl=self,vader,tcp OMPI_MCA_btl_tcp_if_include=cable OMPI_MCA_mpi_yield_when_idle=1
export MASTER_ADDR=10.0.0.1 MASTER_PORT=29500 GLOO_SOCKET_IFNAME=cable
for layout in slot node; do
  echo "# mpirun --map-by $layout"
  $ssh 10.0.0.1 mpirun --bind-to none --map-by $layout --host 10.0.0.1:2,10.0.0.2:2,10.0.0.3:2,10.0.0.4:2 \
    "$python" "$here/all_reduce.py"
done
