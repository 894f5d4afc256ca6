#!/usr/bin/env bash
# Settings for your cluster. Every job sources this file. Slurm needs the partition and the account
# at submission time, so if you set them here, run `source slurm/site.sh` before you call sbatch.

# export SBATCH_PARTITION=gpu
# export SBATCH_ACCOUNT=my-project

# Load the modules that the program was built with.
# module load cuda nccl openmpi hdf5

# The MPI plugin that srun tries first, if it is not the site's default.
# export SLURM_MPI_TYPE=pmi2

# The launcher: srun, mpirun or auto. With auto, the job uses srun if one of its MPI plugins can
# start the program, and otherwise mpirun.
: "${TRAINER_LAUNCHER:=auto}"

# The maximum number of consecutive restarts after a stall, a lost rank or an I/O error. A new
# checkpoint resets the count.
: "${TRAINER_RETRIES:=3}"

# The folder that TRAINER_STAGE=1 copies the data to. It should be on a node-local disk, and must
# have the same path on every node.
: "${TRAINER_LOCAL_DISK:=${SLURM_TMPDIR:-${TMPDIR:-/tmp}}}"
