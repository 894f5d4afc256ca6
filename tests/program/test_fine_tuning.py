"""Fine-tuning with --run-dir: its log, its stops, and resuming."""

import json
import math
import os
import signal
from pathlib import Path

import h5py
import pytest
from driver import Trainer, assert_same_run, losses, rows
from evaluation import save, stripes
from jobs import ends_promptly, files_in, rank_processes, saved_steps, wait_for_step


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoder")
    data = save(folder / "images.h5", *stripes(8, side=8))
    Trainer()(
        "--data", data, "--width", 8, "--batch-size", 4, "--epochs", 1, "--out", folder / "run"
    )
    return folder / "run"


@pytest.fixture
def command(trainer, encoder):
    """Four steps an epoch."""
    data = ["--train-data", save("train.h5", *stripes(24, side=8))]
    data += ["--test-data", save("test.h5", *stripes(12, side=8, seed=1))]
    return ["eval", "--from", encoder, *data, "--method", "finetune", "--batch-size", 6, "--json"]


def logged(run):
    return ["--run-dir", run, "--log-every", 1]


def test_a_run_folder_changes_no_result_and_holds_the_classifier(trainer, command):
    plain = trainer(*command, "--epochs", 2, "--out", "plain.safetensors")
    assert {path.name for path in Path().iterdir()} == {"train.h5", "test.h5", "plain.safetensors"}
    assert trainer(*command, "--epochs", 2, *logged("run")).stdout == plain.stdout
    assert [row["step"] for row in rows("run")] == list(range(1, 9))
    assert losses("run")[0] == pytest.approx(math.log(4))
    assert {"top1", "lr", "grad_norm", "images_per_s"} <= rows("run")[0].keys()
    assert "image-size = 8\n" in Path("run/config.toml").read_text()

    before = files_in("run/checkpoints")
    again = trainer(*command, "--epochs", 2, *logged("run"), "--out", "again.safetensors", ranks=2)
    assert "already finished" in again.stderr and again.stdout == plain.stdout
    assert files_in("run/checkpoints") == before
    trainer("export", "--from", "run", "--with-head", "--out", "exported.safetensors")
    for name in ("again", "exported"):
        assert Path(f"{name}.safetensors").read_bytes() == Path("plain.safetensors").read_bytes()


def test_a_signal_and_max_time_stop_it_and_it_resumes_exactly(trainer, command):
    command += ["--epochs", 60, "--threads", 1]
    outcome = {"TRAINER_OUTCOME_FILE": "outcome"}
    job = trainer.start(*command, *logged("run"), ranks=2, env=outcome)
    wait_for_step(job, "run", 2)
    os.kill(rank_processes(job)[1], signal.SIGUSR1)
    stopped = ends_promptly(job, 75)
    (step,) = saved_steps("run")
    assert f"Stopped by a signal at step {step} of 240" in stopped.stderr and not stopped.stdout
    assert Path("outcome").read_text() == "signalled\n"

    trainer(*command, *logged("run"), "--max-time", "0.001s", ranks=2, status=75)
    assert saved_steps("run") == [step, step + 1]
    resumed = trainer(*command, *logged("run"), ranks=2, env=outcome)
    assert Path("outcome").read_text() == "finished\n"
    assert resumed.stdout == trainer(*command, *logged("whole"), ranks=2).stdout
    assert_same_run("run", "whole")


def test_each_fold_has_a_run_of_its_own(trainer, command):
    Path("folds.txt").write_text("0 1 2 3 4 5\n6 7 8 9 10 11 12\n")
    command += ["--folds", "folds.txt", "--epochs", 2]
    for status in (75, 75, 0):  # each job takes one step more than the folds that are finished
        result = trainer(*command, *logged("run"), "--max-time", "0.001s", status=status)
    assert [saved_steps(f"run/fold-{fold}")[-1] for fold in (0, 1)] == [2, 2]
    assert json.loads(result.stdout) == json.loads(trainer(*command).stdout)


def test_the_folder_of_another_run_is_refused_and_left_alone(trainer, command, encoder):
    command += ["--epochs", 1]
    trainer(*command, "--run-dir", "run")
    trainer(
        "--data", "train.h5", "--width", 8, "--batch-size", 4, "--max-steps", 1, "--out", "other"
    )
    before = files_in("run"), files_in("other")
    for options, cause in [
        (["--lr", 0.01], "--lr 0.01 (was 0.001)"),
        (["--epochs", 2], "with --epochs 2 (was 1)."),
        (["--folds", "folds.txt"], "without --folds"),
        (["--label-fraction", 0.5], "other labelled images"),
        (["--from", "other"], "other weights"),
        (["--train-data", "test.h5"], "--train-data holds other images"),
        (["--run-dir", "other"], "pre-training"),
    ]:
        message = trainer.refuses(*command, "--run-dir", "run", *options)
        assert cause in message and "--run-dir" in message
    assert "finetune" in trainer.refuses("--data", "train.h5", "--batch-size", 4, "--out", "run")
    with h5py.File("train.h5", "r+") as file:
        file["labels"][:] = file["labels"][()][::-1]
    assert "other labels" in trainer.refuses(*command, "--run-dir", "run")
    assert (files_in("run"), files_in("other")) == before


def test_the_options_of_a_run_folder_need_one(trainer, command):
    assert "--max-time needs --run-dir" in trainer.refuses(*command, "--max-time", "1m")
    assert "another --run-dir" in trainer.refuses(*command, "--run-dir", "train.h5/run")
    assert "--method finetune" in trainer.refuses(*command, "--method", "knn", "--run-dir", "run")
