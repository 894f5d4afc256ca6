"""The manual's sbatch commands, as they are written, under a real Slurm."""

import os
import re
import sys
from pathlib import Path

import pytest
from cluster import Job
from driver import BUILD, SOURCE
from manual_pages import PAGES, blocks, commands, furnish

SUBMITTING = [page for page in PAGES if re.search(r"^sbatch ", page.read_text(), re.M)]


@pytest.mark.parametrize("page", SUBMITTING, ids=lambda page: page.stem)
def test_the_jobs_finish(cluster, page):
    environment = {"PATH": furnish(Path.cwd()), "TRAINER": os.path.abspath("build/trainer")}
    environment["SIMCLR_PYTHON"] = sys.executable
    lines = [line for kind, text in blocks(page) if kind == "sh" for line in commands(text)]
    jobs = []
    for line in lines:
        if line.startswith("printf "):
            cluster.run("bash", "-c", line)
        elif line.startswith("sbatch "):
            env = environment
            if "scaling.sbatch" in line:  # test_jobs.py runs the benchmark itself
                env = environment | {"SIMCLR_PYTHON": "true"}
            elif "acceptance.sbatch" in line:
                Path("benchmarks").symlink_to(SOURCE / "benchmarks")
                env = environment | {"BUILD_DIR": str(BUILD)}
                line += " --rehearse ranks"
            job = Job(cluster, cluster.run("bash", "-c", line, env=env).stdout.split()[-1])
            tasks = re.search(r"--array=1-(\d+)", line)
            jobs += [job.task(i) for i in range(int(tasks[1]), 0, -1)] if tasks else [job]
    for job in jobs:
        job.ends("COMPLETED", 0)
