"""benchmarks/gpu-report, rehearsed on the CPU, so that it works when a GPU's minutes count."""

import os
import re
import subprocess
import sys

import pytest
from driver import BUILD, MPI_ENVIRONMENT, SOURCE, require

# For its session folder: mpiruns of other tests would race for the default one.
pytestmark = pytest.mark.usefixtures("trainer")


def rehearse(folder, *arguments):
    command = [SOURCE / "benchmarks" / "gpu-report", "--rehearse", "--programs", BUILD]
    env = os.environ | MPI_ENVIRONMENT | {"SIMCLR_PYTHON": sys.executable, "OMP_NUM_THREADS": "1"}
    command += ["--out", folder / "report", *arguments]
    return subprocess.run(command, env=env, capture_output=True, text=True)


def test_every_part_reaches_the_table(tmp_path):
    require("torch")
    result = rehearse(tmp_path)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "no figure here is a GPU's" in result.stdout
    for row in (
        "2 ranks, graph +ok",
        "a killed peer ends the job +ok",
        "sanitizer racecheck +skipped",
        r"all layers, 4 views +\d",
        r"NT-Xent, 256 views +\d",
        r"resnet50, batch 2 +\d",
        r"resnet18, compile float32 +\d",
    ):
        assert re.search(row, result.stdout), row


def test_it_carries_on_past_a_failing_part(tmp_path):
    result = rehearse(tmp_path, "--launcher", "false", "ranks", "tests")
    assert result.returncode == 1
    assert re.search("ranks +FAILED.*\ntrainer doctor +ok", result.stdout)
