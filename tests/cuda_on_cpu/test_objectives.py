"""Each objective, view groups and scheduled scalars on emulated GPUs, against PyTorch."""

from driver import require

require("torch", "safetensors")

import functools

import pytest
from driver import BUILD, Trainer, assert_same_run
from emulator import machine, require_emulator
from pytorch import objective_checks

RECORDER = Trainer(BUILD / "tests" / "emulated_record_updates", device="cuda")


def in_fp32(program):
    return functools.partial(program, "--precision", "fp32", env=machine())


@pytest.mark.parametrize("case", objective_checks.CASES, ids=str)
def test_loss_and_raw_gradients(trainer, gpu, case):
    objective_checks.check_first_step(trainer, in_fp32(gpu), *case)


def test_a_step_sums_the_gradients_of_its_view_groups(trainer):
    require_emulator()
    objective_checks.check_two_view_groups(trainer, in_fp32(RECORDER), 2, 0)


def test_a_scheduled_scalar_changes_inside_a_captured_graph(trainer):
    require_emulator()
    objective_checks.check_scheduled_temperature(trainer, in_fp32(RECORDER))


def test_labels_and_clipping_in_a_graph_give_the_bits_of_a_resumed_eager_run(gpu, small):
    options = [*small, "--objective", "supcon", "--clip-grad", 1, "--batch-size", 6]
    job = {"ranks": 2, "env": machine()}
    gpu(*options, "--max-steps", 6, "--out", "graph", **job)
    for steps in (2, 6):
        gpu(*options, "--max-steps", steps, "--eager", "--out", "eager", **job)
    assert_same_run("graph", "eager")
