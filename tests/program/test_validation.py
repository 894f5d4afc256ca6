"""--val-data and --init."""

import math
import shlex
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from driver import assert_close, assert_same_run, finish, rows, tensors, untimed_rows, wait_until
from evaluation import embedded, evaluated, is_among_best, knn_votes, save, stripes
from PIL import Image


@pytest.fixture
def data(trainer):
    save("train.h5", *stripes(45, side=8))
    save("my val.h5", *stripes(37, side=8, seed=1))
    return ["--data", "train.h5", "--width", 8, "--batch-size", 10, "--proj-dim", 12, "--epochs", 2]


VALIDATING = ["--val-data", "my val.h5"]


def validations(run):
    return [row for row in rows(run) if "val_loss" in row]


@pytest.mark.parametrize("ranks", [None, 2])
def test_validating_changes_no_bit_of_the_run(trainer, data, ranks):
    trainer(*data, "--log-every", 1, "--out", "plain", ranks=ranks)
    trainer(*data, "--log-every", 1, *VALIDATING, "--val-every", 3, "--out", "run", ranks=ranks)
    for group in ("model", "optimizer/first_moment"):
        assert_close(tensors("run", group), tensors("plain", group), 0)
    assert [row for row in untimed_rows("run") if "loss" in row] == untimed_rows("plain")
    assert [(row["step"], row["epoch"]) for row in validations("run")] == [
        (0, 0),
        (3, 1),
        (6, 2),
        (8, 2),
    ]


def test_views_are_fixed_and_the_ranks_do_not_matter(trainer, data):
    trainer(*data, "--max-steps", 6, "--out", "trained")
    start = [*data, *VALIDATING, "--init", "trained", "--max-steps", 0]
    trainer(*start, "--out", "one")
    trainer(*start, "--out", "three", "--seed", 5, ranks=3)
    (row,) = validations("one")
    assert validations("three") == [row]
    assert 0 < row["val_loss"] < 2 * math.log(19) and 0 < row["val_top1"] < 1


def test_the_run_ends_with_evals_accuracy_and_the_next_command(trainer, data):
    lines = trainer(*data, *VALIDATING, "--out", "a run").stdout.splitlines()
    before, _, after = (row["knn_top1"] for row in validations("a run"))
    assert after == evaluated(trainer, "a run", "train.h5", "my val.h5")["top1"]
    assert f"k-NN accuracy: {before:.1%} before training, {after:.1%} after 8 steps" in lines
    (command,) = (line for line in lines if line.startswith("Next: trainer eval"))
    assert "linear: top-1" in trainer(*shlex.split(command)[2:]).stdout


def test_without_training_labels_the_validation_images_are_each_others_neighbours(trainer, data):
    images, labels = stripes(300, side=8, seed=2)
    save("many.h5", images, labels)
    options = [*data, "--labels", "none", "--max-steps", 2, "--val-data", "many.h5"]
    trainer(*options, "--out", "run", ranks=2)
    votes = knn_votes(embedded(trainer, "run", "many.h5"), labels, None)
    wanted = is_among_best(votes, labels).mean()
    assert validations("run")[-1]["knn_top1"] == pytest.approx(wanted, abs=1.01 / 300)

    trainer(*options, "--val-labels", "none", "--out", "bare")
    assert validations("bare")[-1].keys() == {
        "step",
        "epoch",
        "val_loss",
        "val_top1",
        "effective_rank",
    }
    assert 'val-labels = "none"' in Path("bare/config.toml").read_text()


def test_an_unreadable_image_is_left_out_of_the_validation_loss(trainer, data):
    Path("five").mkdir()
    for number, image in enumerate(stripes(5, side=8)[0]):
        Image.fromarray(image).save(f"five/{number}.png")
    shutil.copytree("five", "six")
    Path("six/5.png").write_bytes(Path("six/4.png").read_bytes()[:60])
    options = [*data, "--max-steps", 3, "--max-unreadable", 1]
    trainer(*options, "--val-data", "five", "--out", "whole", ranks=2)
    assert "left out" in trainer(*options, "--val-data", "six", "--out", "run", ranks=2).stderr
    assert validations("run")[-1] == pytest.approx(validations("whole")[-1], abs=1e-5)


def test_each_validation_is_logged_once_across_stops(trainer, data):
    options = [*data, *VALIDATING, "--log-every", 1]
    trainer(*options, "--out", "unbroken")
    trainer(*options, "--out", "run", "--max-steps", 0)
    shutil.rmtree("run/checkpoints")  # as if it were killed before its first save
    for _ in range(8):  # a step a job, and none has time for a validation that is due after it
        trainer(*options, "--out", "run", "--max-time", "0.001s", status=75)
    assert "before training" in trainer(*options, "--out", "run").stdout
    assert_same_run("run", "unbroken")
    assert "already finished" in trainer(*options, "--out", "run").stdout


def test_a_signal_cuts_a_long_validation_short(trainer, data):
    save("large.h5", np.zeros((100_000, 8, 8, 3), np.uint8))
    job = trainer.start(*data, "--val-data", "large.h5", "--val-images", 100_000, "--out", "run")
    wait_until(Path("run/metrics.jsonl").exists)
    job.send_signal(signal.SIGTERM)
    assert "Stopped by a signal at step 0 " in finish(job, 75).stdout
    assert rows("run") == []


def test_validation_is_in_the_plan_and_bad_data_is_refused_first(trainer, data):
    assert "  validation " in trainer(*data, *VALIDATING, "--dry-run").stdout
    assert "--val-data: absent.h5" in trainer.refuses(
        *data, "--val-data", "absent.h5", "--out", "r"
    )
    assert "--val-data" in trainer.refuses(*data, "--val-labels", "train.h5", "--out", "r")
    assert not Path("r").exists()


def test_init_takes_the_model_from_the_file(trainer, data):
    model = ["--arch", "resnet34", "--stem", "imagenet", "--mean", 0.4, "--proj-hidden", 24]
    trainer(*data, *model, "--max-steps", 2, "--out", "first")
    trainer("export", "--from", "first", "--out", "encoder.safetensors")
    options = ["--data", "train.h5", "--batch-size", 10, "--seed", 1]

    trainer(*options, "--init", "first", "--max-steps", 0, "--out", "whole", ranks=2)
    assert_close(tensors("whole"), tensors("first"), 0)
    assert "mean = [0.4, 0.4, 0.4]" in Path("whole/config.toml").read_text()

    trainer(*options, "--init", "encoder.safetensors", "--max-steps", 0, "--out", "part")
    encoder = {k: v for k, v in tensors("first").items() if not k.startswith("head.")}
    part = tensors("part")
    assert_close({name: part[name] for name in encoder}, encoder, 0)
    assert part["head.3.weight"].shape == (128, 64)

    message = trainer.refuses(*options, "--init", "encoder.safetensors", "--arch", "resnet18")
    assert "layer1.2.conv1.weight is unexpected" in message and "--arch resnet34" in message
    message = trainer.refuses(*options, "--init", "encoder.safetensors", "--stem", "cifar")
    assert "conv1.weight has shape [8, 3, 7, 7], not [8, 3, 3, 3]" in message

    Path("encoder.safetensors").unlink()
    trainer("--config", "part/config.toml", "--max-steps", 1)
    assert "does not exist" in trainer.refuses("--config", "part/config.toml", "--out", "new")
