#!/usr/bin/env bash
# One node's worth of a sweep, which queues itself again until every run is done:
#
#   sbatch examples/clusters/slurm.sbatch sweeps/table1.yaml
#
# Activate the virtual environment first. Submit it several times to use several nodes: launches on
# one results folder share the runs, as long as its file system supports flock.
#SBATCH --job-name=shiftsweep
#SBATCH --cpus-per-task=4
#SBATCH --gres=gpu:1
#SBATCH --mem=32G
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -u

shiftsweep run "$@" --address local &
sweep=$!
cancelled=false
# The warning of the time limit reaches only this script, as does `scancel --batch`.
trap 'kill -USR1 $sweep' USR1
trap 'cancelled=true; kill -TERM $sweep 2>/dev/null' TERM

# A trapped signal ends `wait` early, while the sweep is still writing its checkpoints.
while kill -0 $sweep 2>/dev/null; do wait $sweep; done
wait $sweep
status=$?

# Only the warning of the time limit requeues: `scancel` must end it, and SLURM itself requeues a preempted job.
if [ $status -eq $((128 + $(kill -l USR1))) ] && ! $cancelled; then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
