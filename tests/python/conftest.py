import tempfile

import pytest
import simclr_trainer as st
from driver import pictures
from python_package import TINY, use_package


@pytest.fixture(autouse=True)
def package(trainer, monkeypatch, tmp_path_factory):
    """Each test works in a folder of its own, and must leave no temporary file."""
    use_package(monkeypatch)
    scratch = tmp_path_factory.mktemp("scratch")
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    yield
    assert not list(scratch.glob(".simclr-*"))


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    """A tiny ResNet after a few steps on 16 px colour images."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        use_package(monkeypatch)
        folder = tmp_path_factory.mktemp("run")
        monkeypatch.setenv("OMPI_MCA_orte_tmpdir_base", str(tmp_path_factory.mktemp("mpi")))
        return st.train(pictures(40, 16), out=folder, epochs=2, mean=0.4, std=0.3, **TINY)
