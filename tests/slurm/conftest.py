import pytest
from cluster import Cluster, why_not
from driver import unavailable


@pytest.fixture(scope="module")
def slurm():
    if reason := why_not():
        unavailable(reason)
    cluster = Cluster()
    try:
        cluster.wait_until_idle()
        yield cluster
    finally:
        cluster.close()


@pytest.fixture
def cluster(slurm, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield slurm
    slurm.cancel_all_jobs()
