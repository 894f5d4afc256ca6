import pytest

pytest.register_assert_rewrite("cluster", "slurm_jobs")

from cluster import Cluster, why_not
from driver import unavailable
from slurm_jobs import MODEL, TRAIN, TWO_NODES


@pytest.fixture(scope="module")
def slurm(request):
    if reason := why_not():
        unavailable(reason)
    cluster = Cluster(getattr(request.module, "SLURM_SETTINGS", ""))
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


@pytest.fixture(scope="module")
def options(images):
    return ["--data", images, *MODEL, "--epochs", 2, "--save-every", 8, "--device", "cpu"]


@pytest.fixture(scope="module")
def unbroken(slurm, options, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    job = slurm.submit(*TWO_NODES, f"--chdir={folder}", TRAIN, *options)
    job.log = folder / job.log.name
    assert "Job: 2 ranks" in job.ends("COMPLETED", 0)
    return folder / f"runs/slurm-{job.name}"
