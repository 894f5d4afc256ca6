"""Fixtures of the tests that drive the built program. CTest sets SIMCLR_BUILD."""

import h5py
import pytest

pytest.register_assert_rewrite("driver")

from driver import Trainer, pictures


@pytest.fixture
def trainer(tmp_path, tmp_path_factory, monkeypatch):
    """The program, with the test's own folder as the working directory."""
    monkeypatch.chdir(tmp_path)
    # mpiruns that share a folder race to make and remove it.
    monkeypatch.setenv("OMPI_MCA_orte_tmpdir_base", str(tmp_path_factory.mktemp("mpi")))
    program = Trainer()
    yield program
    program.end_jobs()


@pytest.fixture(scope="session")
def images(tmp_path_factory):
    """An HDF5 file of 47 labelled images of 16 px."""
    path = tmp_path_factory.mktemp("data") / "images.h5"
    with h5py.File(path, "w") as file:
        file["images"] = pictures(47, 16)
        file["labels"] = [i % 3 for i in range(47)]
    return path


@pytest.fixture
def tiny(images):
    """Options of a network whose step takes milliseconds: four steps an epoch, each one logged."""
    return ["--data", images, "--width", 8, "--batch-size", 10, "--proj-dim", 16, "--log-every", 1]
