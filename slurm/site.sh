#!/usr/bin/env bash
# All that is particular to a cluster. Every job reads this file. Slurm needs the partition and the
# account before a job exists, so if you set those, `source slurm/site.sh` before you call sbatch.

# export SBATCH_PARTITION=gpu
# export SBATCH_ACCOUNT=my-project

# The modules that the program was built with.
# module load cuda nccl openmpi hdf5

# srun, mpirun, or auto: srun if this Slurm has PMIx.
: "${TRAINER_LAUNCHER:=auto}"

# How often in a row a job is restarted after a stall or a lost rank.
: "${TRAINER_RETRIES:=3}"

# Where TRAINER_STAGE=1 puts the data: a disk of the node's own, at the same path on every node.
: "${TRAINER_LOCAL_DISK:=${SLURM_TMPDIR:-${TMPDIR:-/tmp}}}"
