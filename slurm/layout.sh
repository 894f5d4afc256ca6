#!/usr/bin/env bash
# Sourced by launch.sh. Decides how many ranks the job has, and which GPUs and cores they get. Sets:
#
#   total_ranks      The number of ranks in the job.
#   ranks_per_node   Empty if the job requested a task count, because Slurm then places the tasks.
#   gpus             An array with the number of GPUs on each node. Empty in a job without GPUs.
# shellcheck disable=SC2034

# Expands Slurm's notation "4(x2),1" to the lines 4, 4 and 1.
expand_counts() {
  tr , '\n' <<<"$1" | awk -F '[(x)]+' '{ for (i = 0; i < ($2 ? $2 : 1); ++i) print $1 }'
}

# Prints each node's GPU count on its own line. SLURM_GPUS_ON_NODE covers only the first node.
count_gpus() {
  local nodes gres count
  scontrol show job --details "$SLURM_JOB_ID" |
    sed -n 's/^ *Nodes=\([^ ]*\) CPU_IDs=.* GRES=/\1 /p' |
    while read -r nodes gres; do
      count=0
      while [[ $gres =~ gpu(:[^:,]+)?:([0-9]+)(\(.*|,.*|$) ]]; do # gpu:4(IDX:0-3), gpu:a100:4(...)
        count=$((count + BASH_REMATCH[2]))
        gres=${BASH_REMATCH[3]}
      done
      scontrol show hostnames "$nodes" | sed "s/.*/$count/"
    done
}

all_equal() { (($(printf '%s\n' "$@" | sort -u | wc -l) == 1)); }

gpus=()
if ((${SLURM_GPUS_ON_NODE:-0} > 0)); then
  mapfile -t gpus < <(count_gpus)
  # If the Slurm controller gave no usable answer, assume that all nodes are like the first. The
  # program itself still refuses to put two ranks on one GPU.
  [[ ${#gpus[@]} == "$SLURM_JOB_NUM_NODES" && ${gpus[0]} == "$SLURM_GPUS_ON_NODE" ]] ||
    mapfile -t gpus < <(expand_counts "$SLURM_GPUS_ON_NODE(x$SLURM_JOB_NUM_NODES)")
fi

count_ranks() {
  local tasks node sum=0
  if [[ -z ${SLURM_NTASKS:-}${SLURM_NTASKS_PER_NODE:-} ]]; then
    all_equal "${gpus[@]}" ||
      refuse "the job's nodes have unequal numbers of GPUs (${gpus[*]}); use --gpus-per-node"
    ranks_per_node=${gpus[0]:-1}
    total_ranks=$((ranks_per_node * SLURM_JOB_NUM_NODES))
    return
  fi
  mapfile -t tasks < <(expand_counts "${SLURM_TASKS_PER_NODE:-}")
  for node in "${!tasks[@]}"; do
    sum=$((sum + tasks[node]))
    ((${#gpus[@]} > 0 && tasks[node] > ${gpus[node]:-0})) || continue
    { all_equal "${tasks[@]}" && all_equal "${gpus[@]}"; } ||
      refuse "Slurm has placed the tasks (${tasks[*]}) unlike the GPUs (${gpus[*]}) on the job's" \
        "nodes; use --ntasks-per-node and --gpus-per-node"
  done
  ranks_per_node=
  total_ranks=${SLURM_NTASKS:-$sum}
}
count_ranks

if ((${#gpus[@]} > 0)); then
  # --gpus-per-task, --ntasks-per-gpu and --gpu-bind would hide the other ranks' GPUs from each
  # rank, which can make NCCL fail. srun also rejects --ntasks-per-gpu with --ntasks-per-node.
  # Each job step therefore requests all GPUs of its nodes. srun --gpu-bind=none is no substitute:
  # Slurm 22.05 then leaves CUDA_VISIBLE_DEVICES unset, and without cgroups the ranks would use the
  # GPUs of other jobs.
  if [[ -n ${SLURM_GPUS_PER_TASK:-}${SLURM_NTASKS_PER_GPU:-}${SLURM_GPUS:-} ]] &&
    all_equal "${gpus[@]}"; then
    export SLURM_GPUS_PER_NODE=${SLURM_GPUS_PER_NODE:-${gpus[0]}}
  fi
  export -n SLURM_GPUS SLURM_GPUS_PER_TASK SLURM_NTASKS_PER_GPU SLURM_GPU_BIND SLURM_TRES_BIND

  # The script cannot request cores itself, because sbatch rejects --cpus-per-gpu if the user also
  # gives --cpus-per-task.
  ((SLURM_CPUS_ON_NODE >= 4 * SLURM_GPUS_ON_NODE)) ||
    say "warning: too few cores ($SLURM_CPUS_ON_NODE) to feed a node's GPUs ($SLURM_GPUS_ON_NODE);" \
      "submit with --cpus-per-gpu=8"
fi

# Some versions of srun inherit these variables. A job step with one task per node, such as the one
# that starts mpirun's daemons, would then be confined to the cores of a single task. launch.sh
# passes --cpus-per-task explicitly where it is needed.
export -n SLURM_CPUS_PER_TASK SLURM_TRES_PER_TASK SRUN_CPUS_PER_TASK
