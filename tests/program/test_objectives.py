"""--objective, --head-layers and --clip-grad, as a user meets them."""

import math
from pathlib import Path

import h5py
import numpy as np
import pytest
import tomllib
from driver import (
    ONE_RAW_STEP,
    assert_close,
    assert_same_run,
    gradients,
    losses,
    pictures,
    rows,
    tensors,
)
from evaluation import save, stripes
from PIL import Image

SMALL = ["--width", 8, "--batch-size", 10, "--proj-dim", 16, "--log-every", 1]
SUPCON = ["--objective", "supcon"]


def recorded(run):
    return tomllib.loads(Path(run, "config.toml").read_text())


@pytest.mark.parametrize("objective", ["dcl", "supcon"])
def test_a_resumed_run_has_the_same_bits(trainer, tiny, objective):
    options = [*tiny, "--objective", objective, "--micro-batch", 6, "--epochs", 2]
    options += ["--head-layers", 3, "--clip-grad", 1]
    trainer(*options, "--out", "whole", ranks=2)
    trainer(*options, "--max-steps", 3, "--out", "run", ranks=2)
    trainer("--config", "run/config.toml", "--max-steps", 8, ranks=2)
    assert_same_run("run", "whole")
    message = trainer.refuses(*tiny, "--micro-batch", 6, "--epochs", 2, "--out", "run")
    for change in (
        f"--objective simclr (was {objective})",
        "--head-layers 2 (was 3)",
        "--clip-grad",
    ):
        assert change in message


@pytest.mark.parametrize("objective", ["dcl", "supcon"])
def test_it_raises_knn_accuracy(trainer, objective):
    save("train.h5", *stripes(256, side=8))
    save("val.h5", *stripes(128, side=8, seed=1))
    options = ["--data", "train.h5", "--val-data", "val.h5", "--width", 8, "--batch-size", 32]
    options += ["--epochs", 30, "--val-every-epochs", 30, "--crop-min-scale", 0.8, "--lr", 0.005]
    trainer(*options, "--objective", objective, "--out", "run")
    before, after = (row["knn_top1"] for row in rows("run") if "knn_top1" in row)
    assert after > before + 0.1


def test_an_objective_brings_defaults_that_options_override(trainer, tiny):
    start = [*tiny, "--image-size", 64, "--max-steps", 0]
    trainer(*start, "--out", "simclr")
    assert "labels for 47 of 47" in trainer(*start, *SUPCON, "--out", "supcon").stdout
    trainer(*start, *SUPCON, "--temperature", 0.2, "--blur-prob", 0.5, "--out", "own")
    copied = trainer("--config", "simclr/config.toml", *SUPCON, "--dry-run")
    assert "--temperature 0.2 (its default is 0.1)" in copied.stdout
    keys = ["temperature", "crop-min-scale", "blur-prob"]
    assert [recorded("simclr")[key] for key in keys] == [0.2, 0.08, 0.5]
    assert [recorded("supcon")[key] for key in keys] == [0.1, 0.2, 0]
    assert [recorded("own")[key] for key in keys] == [0.2, 0.2, 0.5]
    assert not {"objective", "head-layers", "clip-grad"} & recorded("simclr").keys()
    assert "barlow, dino, not" in trainer.refuses(*tiny, "--objective", "cross-entropy")


def test_supcon_with_a_class_for_each_image_is_simclr(trainer):
    labels = np.where(np.arange(20) % 2 == 0, np.arange(20), -1)
    options = ["--data", save("images.h5", pictures(20, 8), labels), *SMALL, *ONE_RAW_STEP]
    trainer(*options, *SUPCON, "--out", "supcon", ranks=2)
    trainer(*options, "--temperature", 0.1, "--crop-min-scale", 0.2, "--out", "simclr")
    assert losses("supcon") == pytest.approx(losses("simclr"), abs=1e-5)
    assert_close(gradients("supcon"), gradients("simclr"), 1e-4)


def test_supcon_refuses_data_whose_labels_teach_nothing(trainer, tiny):
    images = pictures(12, 8)
    for labels, cause in ((None, "has none"), ([-1] * 12, "has none"), ([4] * 12, "several")):
        data = save("images.h5", images, labels)
        message = trainer.refuses("--data", data, *SMALL, *SUPCON, "--out", "run", ranks=2)
        assert cause in message and "--labels" in message
    assert "needs labels" in trainer.refuses(*tiny, *SUPCON, "--labels", "none", "--dry-run")
    assert not Path("run").exists()


@pytest.mark.parametrize("mark", ["?", "Unlabeled", "-1"])
def test_supcon_warns_of_a_class_that_seems_to_mean_no_label(trainer, mark):
    Path("labels.csv").write_text("label\n" + f"cat\ndog\n{mark}\n" * 4)
    options = ["--data", save("images.h5", pictures(12, 8)), "--labels", "labels.csv", *SMALL]
    assert f"'{mark}' is read as a class" in trainer(*options, *SUPCON, "--dry-run").stderr
    assert "is read as a class" not in trainer(*options, "--dry-run").stderr


def test_supcon_does_not_resume_on_other_labels(trainer):
    options = ["--data", save("images.h5", pictures(12, 8), np.arange(12) % 2), *SMALL]
    for run, objective in (("supcon", SUPCON), ("simclr", [])):
        trainer(*options, *objective, "--max-steps", 1, "--out", run)
    with h5py.File("images.h5", "r+") as file:
        file["labels"][11] = 0
    assert "other labels" in trainer.refuses(*options, *SUPCON, "--out", "supcon")
    trainer(*options, "--max-steps", 2, "--out", "simclr")


def test_the_stand_in_for_an_unreadable_image_does_not_take_its_label(trainer):
    """Moving the damaged file to the other class, at the same index, must change nothing."""
    for number, image in enumerate(pictures(10, 8)):
        path = Path("photos", "ab"[number // 5], f"{number}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)
    damaged = Path("photos/a/4.png")
    damaged.write_bytes(damaged.read_bytes()[:60])
    options = ["--data", "photos", *SMALL, *SUPCON, "--max-unreadable", 1, "--max-steps", 2]
    assert "4.png" in trainer(*options, "--out", "first").stderr
    damaged.rename("photos/b/4.png")
    trainer(*options, "--out", "second")
    assert losses("first") == losses("second")


def test_dcl_is_warned_of_at_its_own_chance_level(trainer):
    data = save("images.h5", np.full((4, 8, 8, 3), 99, np.uint8))
    plain = ["--jitter-prob", 0, "--gray-prob", 0, "--lr", 0, "--batch-size", 4, "--epochs", 30]
    result = trainer("--data", data, *SMALL, *plain, "--objective", "dcl", "--out", "run")
    assert f"at chance, ln(2B - 2) = {math.log(6):.3f}" in result.stderr


def test_head_layers_and_the_kind_of_head_agree(trainer, tiny):
    def head(run, *options):
        trainer(*tiny, *options, "--max-steps", 0, "--out", run)
        return sorted({name.rpartition(".")[0] for name in tensors(run) if "head" in name})

    deep = ["head.0", "head.1", "head.3", "head.4", "head.6"]
    assert head("deep", "--head-layers", 3, "--objective", "dcl") == deep
    assert head("one", "--head-layers", 1) == ["head"]
    assert recorded("one")["head"] == "linear"
    assert head("a", "--config", "deep/config.toml", "--head", "linear") == ["head"]
    assert head("b", "--config", "one/config.toml", "--head-layers", 3) == deep
    assert "needs --head mlp" in trainer.refuses(*tiny, "--head", "linear", "--head-layers", 2)

    trainer("export", "--from", "deep", "--out", "deep.safetensors", "--with-head")
    assert "3-layer mlp head" in trainer("inspect", "deep.safetensors").stdout
    assert head("c", "--init", "deep.safetensors", "--seed", 1) == deep
    assert_close(tensors("c"), tensors("deep"), 0)


def test_clipping_scales_the_gradient_and_the_log_keeps_its_norm(trainer, tiny):
    trainer(*tiny, *ONE_RAW_STEP, "--out", "plain")
    norm = rows("plain")[0]["grad_norm"]
    for run, factor in (("clipped", 0.25), ("under", 2)):
        trainer(*tiny, *ONE_RAW_STEP, "--clip-grad", factor * norm, "--out", run, ranks=2)
        assert rows(run)[0]["grad_norm"] == pytest.approx(norm, rel=1e-4)
        scaled = {name: min(factor, 1) * value for name, value in gradients("plain").items()}
        assert_close(gradients(run), scaled, 1e-4)
