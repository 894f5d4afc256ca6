#!/usr/bin/env bash
# sbatch --nodes=N --gpus-per-node=4 --cpus-per-gpu=8 slurm/train.sbatch [trainer options]
#
# Trains to completion, and is requeued after time limits, pre-emption and node failures. Put your
# cluster's settings in slurm/site.sh. See docs/clusters.md for details.
#
#SBATCH --job-name=simclr
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@120
set -uo pipefail
trap 'warned=1' USR1

# Slurm runs a spooled copy of this file, so ask it for the path of the original.
here=$(squeue --noheader --jobs="${SLURM_JOB_ID:-0}" --format=%o | head -n 1)
here=${here%/train.sbatch*}
[[ -f $here/launch.sh ]] || here=${SLURM_SUBMIT_DIR:-.}/slurm
# shellcheck source=slurm/supervise.sh
source "$here/supervise.sh" || exit 2

supervise "$@"
