"""Each objective, view groups and scheduled scalars on the CPU, against PyTorch."""

from driver import require

require("torch", "safetensors")

import pytest
from driver import BUILD, Trainer
from pytorch import objective_checks

RECORDER = Trainer(BUILD / "tests" / "record_updates")


@pytest.mark.parametrize("case", objective_checks.CASES, ids=str)
def test_loss_and_raw_gradients(trainer, case):
    objective_checks.check_first_step(trainer, trainer, *case)


@pytest.mark.parametrize(("ranks", "micro_batch"), [(None, 0), (3, 5)])
def test_a_step_sums_the_gradients_of_its_view_groups(trainer, ranks, micro_batch):
    objective_checks.check_two_view_groups(trainer, RECORDER, ranks, micro_batch)


def test_an_objective_schedules_its_own_scalars(trainer):
    objective_checks.check_scheduled_temperature(trainer, RECORDER)
