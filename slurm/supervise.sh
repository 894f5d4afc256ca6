#!/usr/bin/env bash
# Source this file from a batch script. `supervise OPTION...` runs the trainer once, requeues the
# job if training should continue, and exits with the trainer's status.

# This folder holds the state that must survive a requeue, or pass from rank 0 to this script. It is
# in the working folder, which all nodes share.
notes=$PWD/.trainer-job-${SLURM_JOB_ID:-}

# A launch method that has already worked in this job is reused without another test. If it fails
# now, a node is at fault.
launch_method=
((${SLURM_RESTART_COUNT:-0} == 0)) || launch_method=$(cat -- "$notes/method" 2>/dev/null)

# shellcheck source=slurm/launch.sh
source "$(dirname "${BASH_SOURCE[0]}")/launch.sh"
# shellcheck source=slurm/stage.sh
source "$slurm_folder/stage.sh"

[[ $TRAINER_RETRIES =~ ^(0|[1-9][0-9]*)$ ]] ||
  refuse "TRAINER_RETRIES must be a whole number, not '$TRAINER_RETRIES'"

# One task of a job array has the id of the whole array, and requeueing that id requeues every task.
job=$SLURM_JOB_ID
[[ -z ${SLURM_ARRAY_TASK_ID:-} ]] || job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID

export TRAINER_OUTCOME_FILE=$notes/outcome TRAINER_RUN_FOLDER_FILE=$notes/run-folder

: "${warned:=}" # the batch script traps a SIGUSR1 that arrives before this file is sourced
terminated=
launched=

# Prints one field of `scontrol show job`.
job_field() { scontrol show job "$job" | sed -n "s/^\(.* \)\?$1=\([^ ]*\).*/\2/p" | head -n 1; }

# With a grace time, pre-emption signals only the job steps, and leaves the job running.
is_preempted() { [[ $(job_field PreemptTime) == [0-9]* ]]; }

slurm_has_requeued() { [[ $(job_field Restarts) -gt ${SLURM_RESTART_COUNT:-0} ]]; }

# `scontrol requeue` would revive a job that the user has cancelled, and scancel's SIGTERM looks
# like any other. So ask Slurm for the job's state, and keep asking until the controller answers.
is_ours_to_requeue() {
  local state
  until state=$(job_field JobState) && [[ -n $state ]]; do
    [[ -z $terminated ]] || return 1
    sleep 5
  done
  [[ $state == RUNNING || $(job_field Reason) == TimeLimit ]]
}

# `failures` counts the starts that have failed since `checkpoint` became the newest.
forget_failures_after_progress() {
  local folder path
  folder=$(cat -- "$TRAINER_RUN_FOLDER_FILE" 2>/dev/null) || return 0
  for path in "$folder"/checkpoints/step-*.h5; do
    path=${path##*/}
    [[ $path =~ ^step-[0-9]+\.h5$ && $path > $checkpoint ]] || continue
    checkpoint=$path
    failures=0
  done
}

record_failures() {
  echo "$1 $checkpoint" >"$notes/failures.new" && mv -f -- "$notes/failures.new" "$notes/failures"
}

# Each start is recorded as a failure in advance and corrected later, because an I/O error may make
# it impossible to record the failure when it happens.
record_start() {
  mkdir -p -- "$notes" && echo "$launch_method" >"$notes/method" && : >"$TRAINER_OUTCOME_FILE" ||
    return
  failures=0 checkpoint=
  if ((${SLURM_RESTART_COUNT:-0} > 0)) && [[ -s $notes/failures ]]; then
    read -r failures checkpoint <"$notes/failures" || return
    forget_failures_after_progress
  fi
  record_failures $((failures + 1))
}

# If an earlier start could write to the folder and this one cannot, the file system has an outage.
# The job waits for it to end, because without the state in $notes it could not count its requeues.
open_notes() {
  local pause
  for pause in 0 1 2 4; do
    sleep $pause
    record_start && return
  done
  ((${SLURM_RESTART_COUNT:-0} > 0)) ||
    refuse "cannot write in $PWD; submit from a folder that every node can write"
  say "cannot write in $PWD; waiting up to 15 minutes for the file system"
  for _ in {1..60}; do
    record_start 2>/dev/null && return
    sleep 15
  done
  say "error: $PWD still cannot be written; submit the job again with --out and its folder"
  exit 75
}

finish() {
  unstage
  rm -rf -- "$notes"
  exit "$1"
}

# requeue STATUS FAILURES REASON
requeue() {
  unstage
  if ! is_ours_to_requeue; then
    slurm_has_requeued || finish "$1"
    say "Slurm has requeued the job"
    record_failures "$failures"
    exit "$1"
  fi
  if (($2 > TRAINER_RETRIES)); then
    say "error: $3; giving up after $TRAINER_RETRIES retries (TRAINER_RETRIES)"
    finish "$1"
  fi
  record_failures "$2"
  say "$3; requeueing"
  trap '' TERM # the requeue's own SIGTERM can reach scontrol before the answer does
  scontrol requeue "$job" && exit "$1"
  say "error: Slurm refused the requeue; to go on, submit the job again with --out and its folder"
  finish "$1"
}

# retry STATUS REASON
retry() {
  forget_failures_after_progress
  requeue "$1" $((failures + 1)) "$2"
}

on_warning() {
  warned=1
  say "the time limit is near; asking the ranks to save"
  [[ -z $launched ]] || kill -USR1 "$launched" 2>/dev/null
}

# A job reaches its time limit when a rank hangs or a save is slow.
requeue_if_at_limit() {
  [[ $(job_field Reason) == TimeLimit ]] || return 0
  trap '' TERM
  retry 1 "the time limit came before the ranks had stopped"
}

# The ranks receive their own SIGTERM, and the SIGKILL that follows will also end this script. So a
# job at its time limit is requeued immediately, and a cancelled job cleans up immediately.
on_termination() {
  terminated=1
  requeue_if_at_limit
  [[ $(job_field JobState) != COMPLETING ]] || slurm_has_requeued || rm -rf -- "$notes"
}

# Sets `status`. The launcher runs in the background, because bash defers traps during a foreground
# command, whereas a signal interrupts `wait`.
run_ranks() {
  "${launcher[@]}" "$TRAINER" "$@" &
  launched=$!
  while kill -0 "$launched" 2>/dev/null; do wait "$launched"; done
  wait "$launched"
  status=$?
  launched=
}

supervise() {
  options=("$@")
  open_notes
  trap on_warning USR1
  trap on_termination TERM
  say "start $((${SLURM_RESTART_COUNT:-0} + 1)) of job $job on $SLURM_JOB_NODELIST: ${launcher[*]}"

  [[ ${TRAINER_STAGE:-0} == 0 ]] || stage
  [[ -z $warned$terminated ]] || retry 1 "no time was left to train"
  run_ranks "${options[@]}"

  # The outcome file takes precedence, because the launcher may report the status of a rank that it
  # killed itself.
  local outcome
  outcome=$(cat -- "$TRAINER_OUTCOME_FILE" 2>/dev/null)
  case $outcome:$status in
    finished:* | :0) finish 0 ;;
    bad-input:* | :2) finish 2 ;;
    failed:* | :126 | :127) finish 1 ;;
    out-of-time:*) requeue 75 0 "the ranks have saved at --max-time" ;;
    io-error:*) retry 75 "an I/O error did not pass" ;;
    not-connected:*)
      # After an earlier start the site's settings are known to work, so a node is at fault.
      ((${SLURM_RESTART_COUNT:-0} == 0)) || retry 1 "NCCL could not connect the ranks"
      say "error: NCCL could not connect the ranks; its message is above"
      finish 1
      ;;
    signalled:* | :75)
      [[ -z $warned ]] || requeue 75 0 "the ranks have saved"
      requeue_if_at_limit # the ranks get that SIGTERM before this script does
      if [[ -n $terminated ]] || is_preempted; then
        requeue 75 0 "the job is pre-empted, and the ranks have saved"
      fi
      [[ -n $outcome ]] || retry 75 "the ranks stopped early, and could not write why"
      finish 75
      ;;
    *)
      # Pre-emption's SIGTERM kills mpirun's daemons, and the ranks with them.
      ! is_preempted || requeue 1 "$failures" "the job is pre-empted"
      retry 1 "a rank stalled or was lost (status $status)"
      ;;
  esac
}
