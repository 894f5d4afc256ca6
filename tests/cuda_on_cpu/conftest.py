import pytest
from driver import Trainer
from emulator import EMULATED


@pytest.fixture
def gpu(trainer):
    """The program on pretended GPUs, in the same folder as `trainer`."""
    program = Trainer(EMULATED, device="cuda")
    yield program
    program.end_jobs()
