#!/usr/bin/env bash
# Sourced by supervise.sh. Stages the data, that is, copies it to each node's local disk.

stage_prefix=$TRAINER_LOCAL_DISK/trainer-stage-$UID-
stage_folder=$stage_prefix$SLURM_JOB_ID
staged=

on_each_node() {
  srun --mpi=none --nodes="$SLURM_JOB_NUM_NODES" --ntasks="$SLURM_JOB_NUM_NODES" \
    --ntasks-per-node=1 "$@"
}

# A job that was killed cannot remove its copies, so the user's next job on the node does.
remove_stale_copies() {
  local prefix=$1 copy alive copies=("$1"*)
  alive=$(squeue --noheader --all --me --states=RUNNING,SUSPENDED,STOPPED --format=%A) || return 0
  for copy in "${copies[@]}"; do
    grep -qxF -- "${copy#"$prefix"}" <<<"$alive" || rm -rf -- "$copy"
  done
}

# copy_here PREFIX FOLDER PATH... copies the Nth path into FOLDER/N, from 0.
copy_here() {
  local folder=$2 number=0 path
  remove_stale_copies "$1"
  shift 2
  rm -rf -- "$folder" && mkdir -m 700 -- "$folder" || return
  for path in "$@"; do
    mkdir -- "$folder/$number" &&
      cp --recursive --dereference --no-preserve=mode -- "$path" "$folder/$number/" || return
    number=$((number + 1))
  done
}

# Copies the --data and --val-data paths in the array `options`, and rewrites those options to point
# at the copies. If copying fails on any node, all nodes read the data from its original location.
stage() {
  local moved=("${options[@]}") paths=() at lead value path number
  for at in "${!options[@]}"; do
    case ${options[at]} in
      --data=* | --val-data=*) lead=${options[at]%%=*}= ;;
      --data | --val-data) lead='' at=$((at + 1)) ;;
      *) continue ;;
    esac
    value=${options[at]:-}
    value=${value#"$lead"}
    path=$value
    while [[ ! -e $path && $path == *:* ]]; do path=${path%:*}; done # PATH:PART
    [[ -e $path ]] || continue                                       # the trainer reports this
    value=${value#"$path"}
    path=$(realpath --no-symlinks -- "$path")
    for ((number = 0; number < ${#paths[@]}; ++number)); do
      [[ ${paths[number]} != "$path" ]] || break
    done
    paths[number]=$path
    moved[at]=$lead$stage_folder/$number/${path##*/}$value
  done
  if ((${#paths[@]} == 0)); then
    say "warning: nothing is staged, since no --data on the command line names a file or folder"
    return
  fi

  say "copying ${paths[*]} to $stage_folder on each node"
  staged=1
  if on_each_node bash -c "$(declare -f remove_stale_copies copy_here); copy_here \"\$@\"" stage \
    "$stage_prefix" "$stage_folder" "${paths[@]}"; then
    options=("${moved[@]}")
  else
    say "warning: the copy failed, so the data is read where it is"
    unstage
  fi
}

unstage() {
  [[ -n $staged ]] || return 0
  staged=
  # A job that is being terminated cannot start a job step, so it cleans up only this node.
  on_each_node rm -rf -- "$stage_folder" 2>/dev/null || rm -rf -- "$stage_folder"
}
