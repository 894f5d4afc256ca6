#!/usr/bin/env bash
# Source this file from a batch script. It reads site.sh and sets two variables:
#
#   TRAINER    The path of the program. Unless it is already set, this is the program that was built
#              or installed with this script, or else the one on the PATH.
#   launcher   An array, such that "${launcher[@]}" "$TRAINER" ... starts one rank per Slurm task.
#              If no task count was requested, it starts one per GPU, or without GPUs one per node.
#
# It tries each available MPI launcher, and ends the job if none of them works.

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

export SLURM_EXPORT_ENV=ALL # otherwise sbatch --export hides the modules from the ranks

# In a step of fewer nodes than TreeWidth, the tree fence of Slurm 22.05 does not wait for the other
# nodes. A message can then reach a rank that is still in MPI_Init, and Open MPI crashes.
export SLURM_PMIX_FENCE=${SLURM_PMIX_FENCE:-ring}

: "${TRAINER_LAUNCH_TIMEOUT:=300}"
[[ $TRAINER_LAUNCH_TIMEOUT =~ ^[0-9]+$ ]] ||
  refuse "TRAINER_LAUNCH_TIMEOUT must be a number of seconds, not '$TRAINER_LAUNCH_TIMEOUT'"
[[ $TRAINER_LAUNCHER =~ ^(auto|srun|mpirun)$ ]] ||
  refuse "TRAINER_LAUNCHER must be auto, srun or mpirun, not '$TRAINER_LAUNCHER'"

# shellcheck source=slurm/layout.sh
source "$slurm_folder/layout.sh"

use_srun() {
  launcher=(srun --mpi="$1" --kill-on-bad-exit=1)
  if [[ -n $ranks_per_node ]]; then
    # The ranks of a node divide its cores among themselves.
    launcher+=(--ntasks="$total_ranks" --ntasks-per-node="$ranks_per_node" --overcommit
      --cpu-bind=none)
  elif [[ -n ${SLURM_CPUS_PER_TASK:-} ]]; then
    launcher+=(--cpus-per-task="$SLURM_CPUS_PER_TASK") # not inherited since Slurm 22.05
  elif ((${#gpus[@]} > 0)); then
    launcher+=(--cpu-bind=none) # some sites bind a task to one core despite --cpus-per-gpu
  fi
}

use_mpirun() {
  if [[ $(mpirun --version 2>&1) =~ HYDRA|Intel ]]; then
    # Hydra, the launcher of MPICH and its derivatives, starts all ranks of a node from one srun
    # task, which therefore needs all the cores. Intel MPI ignores -ppn without the second variable.
    launcher=(env SLURM_CPU_BIND=none I_MPI_JOB_RESPECT_PROCESS_PLACEMENT=0 mpirun)
    [[ -z $ranks_per_node ]] || launcher+=(-ppn "$ranks_per_node" -n "$total_ranks")
  else
    launcher=(mpirun --bind-to none)
    [[ -z $ranks_per_node ]] || launcher+=(--map-by "ppr:$ranks_per_node:node" --oversubscribe)
  fi
}

# A launch method is either mpirun or the name of one of srun's MPI plugins.
use_method() { if [[ $1 == mpirun ]]; then use_mpirun; else use_srun "$1"; fi; }

# The site's default plugin comes first. Each plugin has to be tried, because srun's list includes
# plugins that cannot be loaded, and does not say which one matches the program's MPI.
methods_to_try() {
  local site=${SLURM_MPI_TYPE:-} listed plugin
  if [[ $TRAINER_LAUNCHER != mpirun ]]; then
    : "${site:=$(scontrol show config | sed -n '/^MpiDefault *= \(none\|(null)\)/d; s/^MpiDefault *= //p')}"
    [[ -z $site ]] || echo "$site"
    listed=$(srun --mpi=list 2>&1)
    for plugin in pmix pmi2 cray_shasta none; do
      [[ $plugin == "$site" || $listed != *$plugin* ]] || echo "$plugin"
    done
  fi
  [[ $TRAINER_LAUNCHER == srun ]] || ! command -v mpirun >/dev/null || echo mpirun
}

# Sets `launch_method` to the first method with which all ranks join one MPI_COMM_WORLD.
find_method() {
  local output status failed=() reports=()
  [[ $TRAINER_LAUNCHER != mpirun ]] || command -v mpirun >/dev/null ||
    refuse "mpirun is not on the PATH; load MPI in slurm/site.sh"
  for launch_method in $(methods_to_try); do
    use_method "$launch_method"
    status=0
    output=$(timeout --kill-after=10 "$TRAINER_LAUNCH_TIMEOUT" \
      "${launcher[@]}" "$TRAINER" --count-ranks 2>&1 </dev/null) || status=$?
    if ((status == 0)) && grep -q "MPI ranks: $total_ranks\b" <<<"$output"; then
      ((${#failed[@]} == 0)) || say "the ranks start with $launch_method, but not with ${failed[*]}"
      return
    fi
    ((status != 124)) || output="no answer in $TRAINER_LAUNCH_TIMEOUT s (TRAINER_LAUNCH_TIMEOUT)"$'\n'$output
    failed+=("$launch_method")
    reports+=("${launcher[*]} ended with status $status:"$'\n'"$(sed -n '1,20s/^/    /p' <<<"$output")")
  done
  for output in "${reports[@]}"; do say "$output"; done
  say "error: no launcher can start $TRAINER as $total_ranks MPI ranks; load the MPI that it was" \
    "built with in slurm/site.sh, or set SLURM_MPI_TYPE"
  ((${status:-0} != 126 && ${status:-0} != 127)) || exit 1 # the program itself cannot be run
  exit 2
}

[[ -n ${launch_method:-} ]] || find_method
use_method "$launch_method"
[[ $launch_method == mpirun ]] && TRAINER_LAUNCHER=mpirun || TRAINER_LAUNCHER=srun
