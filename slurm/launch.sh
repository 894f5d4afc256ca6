#!/usr/bin/env bash
# For a batch script to source. Reads site.sh, and sets:
#
#   TRAINER    the program; unless it is set already, the one that came with this script, or else
#              the one on the PATH
#   launcher   an array: "${launcher[@]}" "$TRAINER" ... starts a rank for each of the job's tasks,
#              or, if no number of tasks was asked for, for each GPU, or else for each node

say() { printf 'trainer job: %s\n' "$*" >&2; }
refuse() {
  say "error: $*"
  exit 2
}

slurm_folder=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
[[ -n ${SLURM_JOB_ID:-} ]] || refuse "this script is for sbatch; see docs/clusters.md"

set +u # module systems read unset variables
# shellcheck source=slurm/site.sh
source "$slurm_folder/site.sh"
set -u

if [[ -z ${TRAINER:-} ]]; then
  case $slurm_folder in
    */share/simclr-trainer/slurm) TRAINER=${slurm_folder%/share/*}/bin/trainer ;;
    *) TRAINER=${slurm_folder%/*}/build/trainer ;;
  esac
  [[ -x $TRAINER ]] || TRAINER=$(command -v trainer || echo "$TRAINER")
fi
command -v -- "$TRAINER" >/dev/null ||
  refuse "there is no program at $TRAINER; build it, or set TRAINER to its path"

export SLURM_EXPORT_ENV=ALL # or sbatch --export would keep the site's modules from the ranks

if [[ $TRAINER_LAUNCHER == auto ]]; then
  TRAINER_LAUNCHER=mpirun
  [[ $(srun --mpi=list 2>&1) != *pmix* ]] || TRAINER_LAUNCHER=srun
fi

ranks_a_node=
if [[ -z ${SLURM_NTASKS:-}${SLURM_NTASKS_PER_NODE:-} ]]; then
  ranks_a_node=$((${SLURM_GPUS_ON_NODE:-0} > 0 ? SLURM_GPUS_ON_NODE : 1))
fi

case $TRAINER_LAUNCHER in
  srun)
    launcher=(srun --mpi=pmix --kill-on-bad-exit=1)
    if [[ -n $ranks_a_node ]]; then
      # The ranks of a node divide its cores among themselves.
      launcher+=(--ntasks=$((ranks_a_node * SLURM_JOB_NUM_NODES)) --ntasks-per-node="$ranks_a_node"
        --overcommit --cpu-bind=none)
    elif [[ -n ${SLURM_CPUS_PER_TASK:-} ]]; then
      launcher+=(--cpus-per-task="$SLURM_CPUS_PER_TASK") # not inherited since Slurm 22.05
    fi
    ;;
  mpirun)
    command -v mpirun >/dev/null || refuse "mpirun is not on the PATH; load MPI in slurm/site.sh"
    launcher=(mpirun --bind-to none)
    [[ -z $ranks_a_node ]] || launcher+=(--map-by "ppr:$ranks_a_node:node" --oversubscribe)
    ;;
  *) refuse "TRAINER_LAUNCHER must be auto, srun or mpirun, not '$TRAINER_LAUNCHER'" ;;
esac
