#!/usr/bin/env bash
# sbatch --nodes=2 --ntasks=8 --ntasks-per-node=4 --gpus-per-node=4 --cpus-per-gpu=8 \
#   slurm/scaling.sbatch [options] [-- trainer options]
#
# Runs benchmarks/scaling.py on 1, 2, 4, ... ranks, up to --ntasks, or on the rank counts given with
# --ranks, and writes the results to runs/scaling-JOBID. It needs Python 3.10, and matplotlib for
# the plot.
#
#SBATCH --job-name=simclr-scaling
set -uo pipefail

# Slurm runs a spooled copy of this file, so ask it for the path of the original.
here=$(squeue --noheader --jobs="${SLURM_JOB_ID:-0}" --format=%o | head -n 1)
here=${here%/scaling.sbatch*}
[[ -f $here/launch.sh ]] || here=${SLURM_SUBMIT_DIR:-.}/slurm
# shellcheck source=slurm/launch.sh
source "$here/launch.sh" || exit 2

[[ -n ${SLURM_NTASKS:-} ]] || refuse "give sbatch the largest number of ranks, as --ntasks"
counts=("$SLURM_NTASKS")
for ((ranks = 1; ranks < SLURM_NTASKS; ranks *= 2)); do counts+=("$ranks"); done

exec "${SIMCLR_PYTHON:-python3}" "$slurm_folder/../benchmarks/scaling.py" --trainer "$TRAINER" \
  --launcher "${launcher[*]} -n {ranks}" --ranks "${counts[@]}" \
  --out "runs/scaling-$SLURM_JOB_ID" "$@"
