#!/usr/bin/env bash
# A sweep on a real one-node Slurm, in which one task is preempted and another is told that its
# time is up. From the clone, as root, with the `launch` extra in the active Python:
#
#   apt-get install slurmctld slurmd slurm-client munge iproute2
#   tests/launch/slurm_drill.sh NEW_DIR
#
# The daemons get a network of their own that has only loopback, and end when this script does.
set -euo pipefail
if [[ $$ != 1 ]]; then
  exec unshare --net --pid --fork --kill-child --mount-proc bash "$0" "$@"
fi
mkdir "${1:?give a new folder}"
dir=$(realpath "$1")
node=$(hostname -s)
ip link set lo up
# With 127.0.0.1 alone, getaddrinfo tells Slurm that there is no IPv4.
ip address add 127.0.0.2/8 dev lo

export SLURM_CONF=$dir/slurm.conf JAX_PLATFORMS=cpu
cat >"$SLURM_CONF" <<CONF
ClusterName=drill
SlurmctldHost=$node(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$dir/munge.socket,cred_expire=10
StateSaveLocation=$dir/state
SlurmdSpoolDir=$dir/spool
SlurmctldPidFile=$dir/slurmctld.pid
SlurmdPidFile=$dir/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
KillWait=2
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=2
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=$node NodeAddr=127.0.0.1 CPUs=1
PartitionName=low Nodes=$node Default=YES PriorityTier=1
PartitionName=urgent Nodes=$node PriorityTier=2
CONF
mkdir "$dir/state" "$dir/spool"
mungekey --create --keyfile="$dir/munge.key"
munged --force --key-file="$dir/munge.key" --socket="$dir/munge.socket" \
  --pid-file="$dir/munged.pid" --log-file="$dir/munged.log" --seed-file="$dir/munged.seed"
slurmctld -D >"$dir/slurmctld.log" 2>&1 &
slurmd -D >"$dir/slurmd.log" 2>&1 &

await() {
  for _ in $(seq 600); do
    "$@" 2>/dev/null && return
    sleep 0.5
  done
  echo "gave up waiting for: $*" >&2
  exit 1
}
is_idle() { [[ $(sinfo --noheader --format=%T --partition=low) == idle ]]; }
is_empty() { [[ -z $(squeue --noheader) ]]; }
await is_idle

# The folder's name would run as shell code if anything let it.
out="$dir/it's a \$(touch oops); sweep"
launch() {
  python -m launch --on=slurm --shards=2 --over=seed=42,43 "$@" -- ssluq study --workdir="$out" \
    --methods=ssdu --operators=gaussian --sigmas=0.1 --sizes=8 --trials=7
}
launch
if launch; then exit 1; else echo "A second launch is refused while the first is queued."; fi

await test -e "$out/seed=42/config.json"
sbatch --partition=urgent --output=/dev/null --wrap="sleep 1"
await test -e "$out/seed=43/config.json"
scancel --signal=USR2 "$(squeue --noheader --states=RUNNING --partition=low --format=%i)"
await is_empty

scontrol --oneliner show jobs | grep -oE '\b(JobId|ArrayTaskId|JobState|Restarts)=\w+' | xargs |
  sed 's/ JobId/\nJobId/g' | tee "$dir/jobs"
grep 'preempted JobId' "$dir/slurmctld.log"
grep -h 'Requeued job' "$out"/.launch/*.out
[[ $(grep -c 'COMPLETED Restarts=1' "$dir/jobs") == 2 && ! -e oops ]]
grep '2 of 2 runs finished' "$out/report.html"

rm -r "$out/seed=43"
launch --wait | tee "$dir/again"
grep -q '^2 of 4 tasks' "$dir/again"
echo "The drill passed: $(($(wc -l <"$out/results.csv") - 1)) merged rows."
