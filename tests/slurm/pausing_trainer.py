#!/usr/bin/env python3
"""Becomes $REAL_TRAINER. In a job's first start, rank 0 stops when its first checkpoint appears.

The kernel sends the SIGSTOP, as part of the rename, so the job cannot outrun a test that is slow
to look. On a kernel without dnotify the test's own SIGSTOP has to come in time.
"""

import contextlib
import fcntl
import os
import signal
import sys

rank = os.environ.get("PMIX_RANK", os.environ.get("PMI_RANK"))
if rank == "0" and "SLURM_RESTART_COUNT" not in os.environ and "--count-ranks" not in sys.argv:
    checkpoints = f"runs/slurm-{os.environ['SLURM_JOB_ID']}/checkpoints"
    os.makedirs(checkpoints)
    folder = os.open(checkpoints, os.O_RDONLY)
    os.set_inheritable(folder, True)
    with contextlib.suppress(OSError):
        fcntl.fcntl(folder, fcntl.F_SETSIG, signal.SIGSTOP)
        fcntl.fcntl(folder, fcntl.F_NOTIFY, fcntl.DN_RENAME)

program = os.environ["REAL_TRAINER"]
os.execv(program, [program, *sys.argv[1:]])
