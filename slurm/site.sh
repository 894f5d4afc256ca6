#!/usr/bin/env bash
# All that is particular to a cluster. Every job reads this file. Slurm needs the partition and the
# account before a job exists, so if you set those, `source slurm/site.sh` before you call sbatch.

# export SBATCH_PARTITION=gpu
# export SBATCH_ACCOUNT=my-project

# The modules that the program was built with.
# module load cuda nccl openmpi hdf5

# The MPI plugin that srun tries first, if it is not the site's default.
# export SLURM_MPI_TYPE=pmi2

# srun, mpirun, or auto: srun if one of its MPI plugins can start the program, and otherwise mpirun.
: "${TRAINER_LAUNCHER:=auto}"

# How often in a row a job is restarted after a stall, a lost rank or an I/O error, with no new
# checkpoint in between.
: "${TRAINER_RETRIES:=3}"

# Where TRAINER_STAGE=1 puts the data: a disk of the node's own, at the same path on every node.
: "${TRAINER_LOCAL_DISK:=${SLURM_TMPDIR:-${TMPDIR:-/tmp}}}"
