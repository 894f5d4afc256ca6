#!/usr/bin/env bash
# sbatch --array=1-N --gpus-per-node=1 --cpus-per-gpu=8 slurm/sweep.sbatch FILE [trainer options]
#
# Runs a hyperparameter sweep as a job array. Task K trains like slurm/train.sbatch, with the
# options on line K of FILE added. Empty lines and lines that start with # are not counted. The
# task's run folder is the subfolder K of --out, or of runs/sweep-JOBID.
#
#SBATCH --job-name=simclr-sweep
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@120
set -uo pipefail
trap 'warned=1' USR1

# Slurm runs a spooled copy of this file, so ask it for the path of the original.
here=$(squeue --noheader --jobs="${SLURM_JOB_ID:-0}" --format=%o | head -n 1)
here=${here%/sweep.sbatch*}
[[ -f $here/launch.sh ]] || here=${SLURM_SUBMIT_DIR:-.}/slurm
# shellcheck source=slurm/supervise.sh
source "$here/supervise.sh" || exit 2

[[ -f ${1:-} ]] || refuse "the first argument must be a file with one run's options on each line"
table=$1
shift
mapfile -t lines < <(tr -d '\r' <"$table" | grep -v '^[[:space:]]*\(#\|$\)')
task=${SLURM_ARRAY_TASK_ID:-0}
((task >= 1 && task <= ${#lines[@]})) ||
  refuse "$table has ${#lines[@]} runs, so submit it with --array=1-${#lines[@]}"

# xargs honours quotes as a shell does, and expands nothing.
words=$(xargs printf '%s\n' <<<"${lines[task - 1]}") || refuse "run $task of $table has an open quote"
mapfile -t own <<<"$words"

parent=runs/sweep-$SLURM_ARRAY_JOB_ID
previous=
for word in "$@"; do
  [[ $previous != --out ]] || parent=$word
  [[ $word != --out=* ]] || parent=${word#--out=}
  previous=$word
done

say "run $task of $table: ${lines[task - 1]}"
supervise "$@" --out "$parent/$task" "${own[@]}"
