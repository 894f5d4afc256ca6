"""The package inside a job of a real Slurm, whose nodes do not share their temporary folders."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest
from driver import SOURCE, pictures, unavailable
from python_package import TINY, use_mpich

sys.path.append(str(SOURCE / "tests/slurm"))
from cluster import Cluster, why_not

SCRIPT = f"""
import numpy, simclr_trainer as st
images = numpy.load("images.npy")
run = st.train(images, out="run", ranks=2, epochs=1, **{TINY})
numpy.save("features.npy", st.embed(run, images, ranks=2, device="cpu"))
"""

# Records each rank's node.
WRAPPER = '#!/bin/sh\nhostname >> nodes\nexec "$REAL_TRAINER" "$@"\n'


@pytest.fixture(scope="module")
def cluster():
    if reason := why_not():
        unavailable(reason)
    cluster = Cluster()
    try:
        cluster.wait_until_idle()
        yield cluster
    finally:
        cluster.close()


@pytest.mark.parametrize("mpi", ["built", "mpich"])
@pytest.mark.parametrize(
    "start, nodes",
    [([], 2), (["srun", "--mpi=pmix", "--nodes=1", "--ntasks=1"], 1)],
    ids=["on the login node", "as a job step"],
)
def test_two_ranks_train_on_an_array_and_embed_it(cluster, monkeypatch, start, nodes, mpi):
    if mpi == "mpich":
        use_mpich(monkeypatch)
    np.save("images.npy", pictures(20, 16))
    wrapper = Path("wrapper").absolute()
    wrapper.write_text(WRAPPER)
    wrapper.chmod(0o755)
    settings = {
        "TRAINER": str(wrapper),
        "REAL_TRAINER": os.environ["TRAINER"],
        "TRAINER_MPIRUN": os.environ.get("TRAINER_MPIRUN", ""),
        "PYTHONPATH": os.environ["PYTHONPATH"],
        "TMPDIR": str(cluster.local_disk),
    }
    job = ["salloc", "--nodes=2", "--ntasks-per-node=1", *start]
    printed = cluster.run(*job, sys.executable, "-c", SCRIPT, env=settings).stdout
    assert "Job: 2 ranks" in printed
    assert len(set(Path("nodes").read_text().split())) == nodes
    features = np.load("features.npy")
    assert features.shape == (20, 64) and np.isfinite(features).all()
    assert not list(Path().glob(".simclr-*"))
