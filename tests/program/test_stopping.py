"""Signals, --max-time and SIGKILL: however a job ends, the run goes on to the same result."""

import contextlib
import os
import random
import re
import signal
import time
from pathlib import Path

import pytest
from driver import assert_same_run, kill, rows, wait_until
from jobs import (
    ENDLESS,
    SMALL,
    ends_promptly,
    is_running,
    logged_steps,
    rank_processes,
    saved_steps,
    wait_for,
    wait_for_step,
)


def stopped_at(result, run, cause):
    step = int(re.search(rf"Stopped by {cause} at step (\d+)", result.stdout)[1])
    assert saved_steps(run)[-1] == step
    assert [row["step"] for row in rows(run)] == list(range(1, step + 1))
    return step


def test_a_signal_to_any_one_rank_stops_all_after_the_same_step(trainer, images):
    options = ["--data", images, *SMALL, *ENDLESS]
    step = 0
    for rank, number in enumerate([signal.SIGUSR1, signal.SIGTERM, signal.SIGINT]):
        job = trainer.start(*options, "--out", "run", ranks=3)
        wait_for_step(job, "run", step + 1)
        os.kill(rank_processes(job)[rank], number)
        step = stopped_at(ends_promptly(job, 75), "run", "a signal")
    trainer(*options, "--out", "whole", "--max-steps", step, ranks=3)
    assert_same_run("run", "whole")


def test_a_storm_of_signals_costs_no_checkpoint(trainer, images):
    job = trainer.start("--data", images, *SMALL, *ENDLESS, "--out", "run")
    wait_for_step(job, "run", 1)

    def ended():
        job.send_signal(signal.SIGTERM)
        return job.poll() is not None

    wait_until(ended, interval=0.002)
    stopped_at(ends_promptly(job, 75), "run", "a signal")


@contextlib.contextmanager
def held_reading(job, pipe):
    """Waits for the job to open a named pipe, and keeps it waiting there."""
    writers = []

    def has_a_reader():
        with contextlib.suppress(OSError):
            writers.append(os.open(pipe, os.O_WRONLY | os.O_NONBLOCK))
        return writers

    wait_for(job, has_a_reader)
    yield
    os.close(*writers)


def test_ctrl_c_ends_a_job_that_hangs_before_training(trainer, images):
    Path("run").mkdir()
    os.mkfifo("run/.lock-1")
    job = trainer.start("--data", images, *SMALL, "--out", "run")
    with held_reading(job, "run/.lock-1"):
        job.send_signal(signal.SIGINT)
        ends_promptly(job, -signal.SIGINT)


@pytest.mark.parametrize(
    ("number", "status", "saved"), [(signal.SIGINT, -signal.SIGINT, []), (signal.SIGUSR1, 75, [1])]
)
def test_a_signal_before_the_data_is_opened_is_not_lost(trainer, images, number, status, saved):
    os.mkfifo("empty.toml")
    job = trainer.start("--config", "empty.toml", "--data", images, *SMALL, "--out", "run")
    with held_reading(job, "empty.toml"):
        job.send_signal(number)
    ends_promptly(job, status)
    assert saved_steps("run") == saved


def test_a_closed_pipe_costs_no_checkpoint(trainer, images):
    job = trainer.start("--data", images, *SMALL, "--epochs", 1, "--out", "run")
    job.stdout.close()
    assert job.wait(60) == 0
    assert saved_steps("run") == [11]


def test_max_time(trainer, images):
    start = time.monotonic()
    options = ["--data", images, *SMALL, *ENDLESS, "--out", "run", "--max-time", "1s"]
    job = trainer.start(*options, ranks=2, env={"TRAINER_OUTCOME_FILE": "outcome"})
    stopped_at(ends_promptly(job, 75), "run", "--max-time")
    assert time.monotonic() - start >= 1
    assert Path("outcome").read_text() == "out-of-time\n"


def locks(run):
    return set(Path(run).glob(".lock-*"))


def partial_checkpoints(run):
    return set(Path(run, "checkpoints").glob("*.partial-*"))


@pytest.mark.parametrize(("ranks", "share"), [(None, 0.75), (2, 0.25)])
def test_sigkill_at_random_moments_changes_nothing(trainer, images, ranks, share):
    """SIMCLR_KILLS sets the number of kills, and SIMCLR_SEED their moments."""
    kills = round(share * int(os.environ.get("SIMCLR_KILLS", 12)))
    chance = random.Random(int(os.environ.get("SIMCLR_SEED", 1)))
    options = ["--data", images, *SMALL, *ENDLESS, "--save-every", 2, "--keep", 2]
    options += ["--warmup-epochs", 1]
    torn = 0
    for number in range(kills):
        old_saves, old_partials = saved_steps("run"), partial_checkpoints("run")
        old_locks = locks("run")
        job = trainer.start(*options, "--out", "run", ranks=ranks)
        if number % 3 == 0:  # in a save
            wait_for(job, lambda old=old_partials: partial_checkpoints("run") - old)
            time.sleep(chance.uniform(0, 0.02))
        elif number % 3 == 1:  # between saves, or while an old checkpoint is removed
            wait_for(job, lambda old=old_saves: set(saved_steps("run")) - set(old))
            time.sleep(chance.uniform(0, 0.02))
        else:  # while it takes the folder over, reads the checkpoint and trims the log
            wait_for(job, lambda old=old_locks: locks("run") - old)
            time.sleep(chance.uniform(0, 0.1))
        assert job.poll() is None, job.communicate()
        victims = rank_processes(job).values() if ranks else []
        kill(job)
        wait_until(lambda victims=victims: not any(map(is_running, victims)))
        torn += bool(partial_checkpoints("run") - old_partials)

    assert not list(Path("run").rglob("*.damaged"))
    end = ["--max-steps", logged_steps("run") + 3]
    result = trainer(*options, *end, "--out", "run", ranks=ranks)
    assert "Resuming" in result.stdout and "damaged" not in result.stderr
    trainer(*options, *end, "--save-every", 0, "--out", "whole", ranks=ranks)
    print(f"{kills} kills, {torn} of them inside a write; {logged_steps('run')} steps")
    assert_same_run("run", "whole")
    assert {path.name for path in Path("run").iterdir()} == {
        path.name for path in Path("whole").iterdir()
    }
    assert len(list(Path("run/checkpoints").iterdir())) == 2
