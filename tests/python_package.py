"""Lets the Python package in the source tree start the built program."""

import os
import shutil

from driver import BUILD, MPI_ENVIRONMENT, SOURCE, unavailable

# Loopback only. Root, oversubscription and binding are left for the package to see to.
NETWORK = {
    name: value
    for name, value in MPI_ENVIRONMENT.items()
    if not any(word in name for word in ("ROOT", "rmaps", "binding"))
}

# A step takes milliseconds.
TINY = {"device": "cpu", "width": 8, "batch_size": 10, "proj_dim": 16, "log_every": 1}


def use_package(monkeypatch, program=BUILD / "trainer"):
    """For this process and for those that it starts."""
    for name in list(os.environ):
        if name.startswith(("SLURM_", "TRAINER")) or name in MPI_ENVIRONMENT:
            monkeypatch.delenv(name)
    settings = {"TRAINER": str(program), "PYTHONPATH": str(SOURCE / "python")}
    for name, value in (NETWORK | settings).items():
        monkeypatch.setenv(name, value)


def use_mpich(monkeypatch):
    if not (BUILD / "tests/mpich/trainer").exists() or not shutil.which("mpirun.mpich"):
        unavailable("this needs MPICH at build time; scripts/setup --ci installs it")
    monkeypatch.setenv("TRAINER", str(BUILD / "tests/mpich/trainer"))
    monkeypatch.setenv("TRAINER_MPIRUN", "mpirun.mpich")
