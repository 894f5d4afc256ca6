"""Submits the shipped scripts, holds their ranks, and checks how a job ends."""

import itertools
import os
import re
import shutil
import signal
from pathlib import Path

from driver import BUILD, SOURCE, assert_same_run, checkpoints, unavailable, wait_until

TRAIN = SOURCE / "slurm/train.sbatch"
PAUSING_TRAINER = SOURCE / "tests/slurm/pausing_trainer.py"
TWO_NODES = ["--nodes=2", "--ntasks-per-node=1"]
MODEL = ["--width", 8, "--image-size", 8, "--batch-size", 4, "--proj-dim", 8, "--log-every", 1]
SERIAL = itertools.count()


def folder_of(job):
    return Path(f"runs/slurm-{job.name}")


def write_script(name, text):
    path = Path(name).absolute()
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return str(path)


def stand_in(script):
    """The settings under which `script` takes the program's place, once a launcher is found."""
    probe = '[ "$1" != --count-ranks ] || exec "$REAL_TRAINER" "$1"'
    return {"TRAINER": write_script(f"stand-in-{next(SERIAL)}", f"{probe}\n{script}")}


def with_mpich():
    """The settings of a site whose MPI is MPICH."""
    program, mpirun = BUILD / "tests/mpich/trainer", shutil.which("mpirun.mpich")
    if not program.exists() or not mpirun:
        unavailable("this needs MPICH at build time; scripts/setup --ci installs it")
    Path("mpich").mkdir(exist_ok=True)
    write_script("mpich/mpirun", f'exec {mpirun} "$@"')
    path = f"{Path.cwd()}/mpich:{os.environ['PATH']}"
    return {"TRAINER": str(program), "REAL_TRAINER": str(program), "PATH": path}


def submit_and_freeze(cluster, *words, env=None):
    """Holds a job of two nodes part-way, at its first checkpoint. Returns it and its ranks."""
    job = cluster.submit(*TWO_NODES, *words, env=(env or {}) | {"TRAINER": str(PAUSING_TRAINER)})
    wait_until(lambda: checkpoints(folder_of(job)), explain=job.output)
    ranks = job.ranks()
    assert len(ranks) == 2, job.output()
    send(ranks, signal.SIGSTOP)
    return job, ranks


def send(ranks, number):
    for pid in ranks.values():
        os.kill(pid, number)


def wait_until_pending(ranks, number):
    """Until the launcher has passed this signal on to the frozen ranks."""

    def is_pending(pid):
        mask = re.search(r"ShdPnd:\s*(\w+)", Path(f"/proc/{pid}/status").read_text())[1]
        return int(mask, 16) >> (number - 1) & 1

    wait_until(lambda: all(map(is_pending, ranks.values())))


def assert_finishes_unchanged(job, unbroken, restarts=1):
    output = job.ends("COMPLETED", 0, restarts)
    assert "Resuming" in output
    assert_same_run(folder_of(job), unbroken)
    assert not list(Path().glob(f".trainer-job-{job.name}"))
    return output
