# shellcheck shell=bash disable=SC2154
# The part of run.sh that starts a Slurm cluster on its two hosts, and submits jobs to it.

# The daemons save their state as they end, so the folder is removed after that.
trap 'scancel --signal KILL --partition all || true; kill $(jobs -p) 2>/dev/null || true; wait; rm -rf "$scratch"' EXIT
chmod 755 "$scratch"
export SLURM_CONF=$scratch/slurm.conf
cat >"$SLURM_CONF" <<END
ClusterName=test
SlurmctldHost=host-a(10.0.0.1)
SlurmUser=root
AuthInfo=socket=$scratch/munge.socket
StateSaveLocation=$scratch/state
SlurmdSpoolDir=$scratch/spool-%n
SlurmctldPidFile=$scratch/slurmctld.pid
SlurmdPidFile=$scratch/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
NodeName=host-a NodeAddr=10.0.0.1 CPUs=4
NodeName=host-b NodeAddr=10.0.0.2 CPUs=4
PartitionName=all Nodes=ALL Default=YES
END
mkdir "$scratch"/{state,spool-host-a,spool-host-b}
mungekey --keyfile "$scratch/munge.key"
munged --foreground --force --key-file "$scratch/munge.key" --socket "$scratch/munge.socket" \
  --pid-file "$scratch/munge.pid" --seed-file "$scratch/munge.seed" 2>"$scratch/munged.log" &
until [[ -S $scratch/munge.socket ]] || ((SECONDS > 100)); do sleep 0.1; done
"$ssh" host-a exec slurmctld -D 2>"$scratch/slurmctld.log" &
for host in host-a host-b; do
  "$ssh" $host exec slurmd -D 2>"$scratch/$host.log" &
done
until [[ $(sinfo --noheader --format '%D %t' 2>/dev/null) == "2 idle" ]]; do
  ((SECONDS < 100)) || { tail "$scratch"/*.log && false; }
  sleep 0.2
done

# batch SCRIPT OPTION... runs SCRIPT as a batch job, and prints its output.
batch() {
  local status=0
  sbatch --quiet --wait --output "$scratch/job.log" "${@:2}" --wrap "$1" || status=$?
  cat "$scratch/job.log"
  return $status
}

on_both=(--nodes 2 --ntasks-per-node 2)
expect "srun on two nodes" "$(links_by tcp)" srun "${on_both[@]}" "$info"
expect "srun on one node, without a secret" '0 +1-2 +shm .*Every link works' \
  env -u ANTIPHON_SECRET srun --nodelist host-b --ntasks 3 "$info"
expect "srun with ranks dealt out in turn" '0 +1 +tcp .*0 +2 +shm .*Every link works' \
  srun "${on_both[@]}" --distribution cyclic "$info"
expect "sbatch with two steps at once" 'Every link works.*Every link works' \
  batch "srun --overlap $info & srun --overlap $info && wait \$!" "${on_both[@]}"
expect "sbatch without srun is a job of one" 'version' batch "$info" "${on_both[@]}"

# The commands of docs/tutorials/elastic.md: a task is killed, and another step joins the job.
elastic_job() {
  local log=$scratch/elastic.log
  local srun=(srun --kill-on-bad-exit=0 --no-kill --unbuffered)
  local train=("$PWD/build/release/bin/train_elastic" --store "$scratch/store" --epochs 1000)
  await() { until grep -qE "$1" "$log" || ((SECONDS > 400)); do sleep 0.2; done; }
  mkdir "$scratch/store"
  "${srun[@]}" --nodes 2 --ntasks 3 "${train[@]}" >>"$log" 2>&1 &
  await '^epoch'
  kill -KILL "$(awk '/^process/ && $5 == 0 { print $2; exit }' "$log")"
  await 'left: \[[0-9]'
  "${srun[@]}" --nodelist host-b --ntasks 1 "${train[@]}" --join >>"$log" 2>&1 &
  await 'joined: \[[0-9]'
  cat "$log"
  scancel --signal KILL --partition all
  wait
}
expect "an elastic job under srun" 'left: \[[0-9].*joined: \[[0-9]' elastic_job
