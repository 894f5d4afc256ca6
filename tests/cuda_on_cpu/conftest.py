import pytest
from driver import Trainer
from emulator import EMULATED, ON_REAL_GPU, require_emulator

# These are about machines and faults that only the emulator can make.
if ON_REAL_GPU:
    collect_ignore = [
        f"test_{name}.py" for name in ("architectures", "collective_check", "start_up", "tuning")
    ]


@pytest.fixture
def gpu(trainer):
    """The program on GPUs, in the same folder as `trainer`."""
    program = Trainer(trainer.program if ON_REAL_GPU else EMULATED, device="cuda")
    yield program
    program.end_jobs()


@pytest.fixture
def per_rank(gpu, tmp_path):
    """Runs a line of shell before each rank, which has its number in $rank."""
    require_emulator()

    def before_each_rank(line):
        gpu.program = tmp_path / "start-rank"
        script = f'#!/bin/sh\nrank=$OMPI_COMM_WORLD_RANK\n{line}\nexec "{EMULATED}" "$@"\n'
        gpu.program.write_text(script)
        gpu.program.chmod(0o755)

    return before_each_rank


@pytest.fixture
def small(tiny):
    """Buckets that cut through tensors, and views with a blur."""
    return [*tiny, "--image-size", 8, "--blur-prob", 0.5, "--bucket-mb", 0.2]
