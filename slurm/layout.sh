#!/usr/bin/env bash
# For launch.sh to source: how many ranks the job has, and which GPUs and cores they get. Sets:
#
#   total_ranks
#   ranks_per_node   empty if the job names its tasks, which Slurm then places
#   gpus             an array of each node's number of GPUs; empty in a job without any
# shellcheck disable=SC2034

# Slurm's "4(x2),1" as the lines 4, 4 and 1.
expand_counts() {
  tr , '\n' <<<"$1" | awk -F '[(x)]+' '{ for (i = 0; i < ($2 ? $2 : 1); ++i) print $1 }'
}

# A line for each node. SLURM_GPUS_ON_NODE speaks only for the first.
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
  # If the controller did not say, the program still refuses to put two ranks on one GPU.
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
  # --gpus-per-task, --ntasks-per-gpu and --gpu-bind would hide a node's GPUs from each other, which
  # NCCL may not survive, and srun refuses --ntasks-per-gpu beside --ntasks-per-node. So each step
  # asks for all GPUs of its nodes. srun --gpu-bind=none would not do: Slurm 22.05 then leaves
  # CUDA_VISIBLE_DEVICES unset, and without cgroups the ranks would take the GPUs of other jobs.
  if [[ -n ${SLURM_GPUS_PER_TASK:-}${SLURM_NTASKS_PER_GPU:-}${SLURM_GPUS:-} ]] &&
    all_equal "${gpus[@]}"; then
    export SLURM_GPUS_PER_NODE=${SLURM_GPUS_PER_NODE:-${gpus[0]}}
  fi
  export -n SLURM_GPUS SLURM_GPUS_PER_TASK SLURM_NTASKS_PER_GPU SLURM_GPU_BIND SLURM_TRES_BIND

  # The script cannot ask for cores itself, since sbatch refuses --cpus-per-gpu beside the user's
  # --cpus-per-task.
  ((SLURM_CPUS_ON_NODE >= 4 * SLURM_GPUS_ON_NODE)) ||
    say "warning: too few cores ($SLURM_CPUS_ON_NODE) to feed a node's GPUs ($SLURM_GPUS_ON_NODE);" \
      "submit with --cpus-per-gpu=8"
fi

# Some versions of srun inherit these, and would confine a step with one task per node, such as that
# of mpirun's helpers, to one task's cores. launch.sh passes --cpus-per-task where it belongs.
export -n SLURM_CPUS_PER_TASK SLURM_TRES_PER_TASK SRUN_CPUS_PER_TASK
