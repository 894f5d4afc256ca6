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

# By the trainer's rule: a file that begins with text.
is_table() {
  [[ -f $1 && -s $1 && $1 != *.bin ]] &&
    (($(head -c 1024 -- "$1" | LC_ALL=C tr -d '\t\n\r -~\200-\377' | wc -c) == 0))
}

# Copies the --data, --val-data and --image-root paths in the array `options`, and rewrites those
# options to point at the copies. If copying fails on any node, all nodes read the data from its
# original location.
stage() {
  local moved=("${options[@]}") paths=() at lead value path number table='' root=''
  for at in "${!options[@]}"; do
    case ${options[at]} in --image-root | --image-root=*) root=1 ;; esac
    case ${options[at]} in
      --data=* | --val-data=* | --image-root=*) lead=${options[at]%%=*}= ;;
      --data | --val-data | --image-root) lead='' at=$((at + 1)) ;;
      *) continue ;;
    esac
    value=${options[at]:-}
    value=${value#"$lead"}
    path=$value
    while [[ ! -e $path && $path == *:* ]]; do path=${path%:*}; done # PATH:PART
    if [[ ! -e $path ]]; then
      # The trainer reports a path that does not exist.
      [[ $path != *['*?[{']* ]] || say "warning: the pattern $path is not staged; give its folder"
      continue
    fi
    # A copy would take the table away from the images that its paths are relative to.
    if is_table "$path"; then
      table=$path
      continue
    fi
    value=${value#"$path"}
    path=$(realpath --no-symlinks -- "$path")
    for ((number = 0; number < ${#paths[@]}; ++number)); do
      [[ ${paths[number]} != "$path" ]] || break
    done
    paths[number]=$path
    moved[at]=$lead$stage_folder/$number/${path##*/}$value
  done
  if [[ -n $table && -z $root ]]; then
    say "warning: the images of the table $table are not staged; give their folder as --image-root"
  fi
  if ((${#paths[@]} == 0)); then
    say "warning: nothing is staged, since the command line names no file or folder of images"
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
