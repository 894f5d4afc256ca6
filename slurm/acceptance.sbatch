#!/usr/bin/env bash
# Checks a cluster's GPU nodes before a long run: every rank's device and self-test, all ranks
# against one, a killed peer, and the rest of benchmarks/gpu-report on the first node.
#
#   sbatch --nodes=2 --gpus-per-node=4 --ntasks-per-node=4 --cpus-per-gpu=8 \
#     slurm/acceptance.sbatch [PART...]
#
# Submit it from the repository, on a file system that all nodes share. Arguments go to
# benchmarks/gpu-report; its timings need PyTorch in SIMCLR_PYTHON (python3).
#
#SBATCH --job-name=simclr-acceptance
#SBATCH --ntasks-per-node=2
#SBATCH --time=00:30:00
#SBATCH --output=acceptance-%j.log
set -o pipefail

source slurm/site.sh
build=${BUILD_DIR:-build}
TRAINER=$build/trainer
source slurm/launch.sh

device=cuda
if [[ " $* " == *" --rehearse "* ]]; then device=cpu; fi

status=0
"${launcher[@]}" "$TRAINER" doctor --device "$device" || status=1
benchmarks/gpu-report --programs "$build" --out "runs/acceptance-$SLURM_JOB_ID" --minutes 25 \
  --checks-first --ranks "$total_ranks" --launcher "${launcher[*]} -n" "$@" || status=1
exit $status
