"""benchmarks/scaling.py under mpirun, with its peer and its plot."""

from driver import require

require("torch", "matplotlib")

import csv
import os
import subprocess
import sys
from pathlib import Path

from driver import MPI_ENVIRONMENT, SOURCE


def test_it_measures_us_and_ddp_and_projects(trainer, images):
    command = [sys.executable, SOURCE / "benchmarks/scaling.py", "--trainer", trainer.program]
    command += ["--launcher", "mpirun -np {ranks}", "--ddp", "resnet18:8", "--out", "out"]
    command += ["--steps", "1", "--batch-per-rank", "2"]
    command += ["--", "--data", images, "--width", "8", "--device", "cpu"]
    subprocess.run(
        command, env=os.environ | MPI_ENVIRONMENT | {"GLOO_SOCKET_IFNAME": "lo"}, check=True
    )
    with open("out/scaling.csv") as file:
        points = {(p["series"], int(p["ranks"])): p for p in csv.DictReader(file)}
    for series, batch in (("weak", 4), ("strong", 2), ("weak, PyTorch DDP", 4)):
        one, two = points[series, 1], points[series, 2]
        assert int(two["batch"]) == batch and float(one["efficiency"]) == 1
        speed_up = float(one["step_s"]) / float(two["step_s"]) * batch / 2
        assert abs(float(two["efficiency"]) - speed_up / 2) < 1e-9
    assert 0 < float(points["projection", 512]["efficiency"]) < 1
    assert Path("out/scaling.png").read_bytes().startswith(b"\x89PNG")
