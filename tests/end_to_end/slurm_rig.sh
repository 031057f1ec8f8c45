#!/usr/bin/env bash
# A SLURM of one node, with no network but loopback. It prints a line when it takes jobs, and ends with its stdin.
#   SLURM_CONF=FOLDER/slurm.conf unshare --net --pid --uts --fork --kill-child --mount-proc bash slurm_rig.sh
set -euo pipefail
cd "$(dirname "$SLURM_CONF")"

hostname localhost
ip link set lo up
# SLURM resolves no name, not even a number, on a host whose only address is 127.0.0.1.
ip address add 192.0.2.1/32 dev lo

# As on many small clusters, nothing confines a job to its cores.
cat >"$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2 RealMemory=100000
PartitionName=main Nodes=localhost Default=YES
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
KillWait=90
MessageTimeout=60
SlurmUser=root
AuthInfo=socket=$PWD/munge.socket
StateSaveLocation=$PWD/state
SlurmdSpoolDir=$PWD/spool
SlurmctldPidFile=$PWD/slurmctld.pid
SlurmdPidFile=$PWD/slurmd.pid
CONF
mkdir state spool

mungekey --create --keyfile munge.key
munged --force --key-file "$PWD/munge.key" --socket "$PWD/munge.socket" --pid-file "$PWD/munged.pid" \
  --seed-file "$PWD/munged.seed" --log-file "$PWD/munged.log" >&2
slurmctld -D >slurmctld.log 2>&1 &
slurmd -D >slurmd.log 2>&1 &
timeout 90 bash -c 'until [ "$(sinfo --noheader --format %t)" = idle ]; do sleep 0.2; done'
echo ready
read -r || true
