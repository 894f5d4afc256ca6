#!/usr/bin/env bash
# An acceptance test for a cluster's GPU nodes, to run before a long training. It runs the self-test
# on every rank's GPU, compares training on all ranks with training on one, and tests what happens
# when a rank is killed. The rest of benchmarks/gpu-report then runs on the first node.
#
#   sbatch --nodes=2 --gpus-per-node=4 --ntasks-per-node=4 --cpus-per-gpu=8 \
#     slurm/acceptance.sbatch [PART...]
#
# Submit it from the repository, on a file system that all nodes share. Arguments are passed to
# benchmarks/gpu-report, whose benchmarks need PyTorch in SIMCLR_PYTHON (by default python3).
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
