"""The description of the training data is saved, and later commands and jobs go by it."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest
from driver import assert_same_run, checkpoints, pictures, rows

SMALL = ["--width", 8, "--proj-dim", 16, "--batch-size", 8, "--log-every", 1, "--epochs", 1]
SCANS = (pictures(40, 12)[..., 0] * 12.0 - 1000).astype("i2")
LABELS = np.arange(40) % 2
RANGE = f"{SCANS.min()},{SCANS.max()}"
SOFT = SCANS[:16] // 2


@pytest.fixture
def run(trainer):
    np.savez("scans.npz", x=SCANS, y=LABELS)
    np.savez("soft.npz", x=SOFT, y=LABELS[:16])
    trainer("--data", "scans.npz", *SMALL, "--max-steps", 1, "--out", "run")
    return "run"


def embed(trainer, encoder, data, *options, **more):
    result = trainer("embed", "--from", encoder, "--data", data, "--out", "f.npy", *options, **more)
    return np.load("f.npy"), result.stdout + result.stderr


def test_checkpoints_and_exports_hold_the_description(trainer, run):
    with h5py.File(checkpoints(run)[-1]) as file:
        record = json.loads(file.attrs["dataset"])
    assert record["pixels"]["range"] == [SCANS.min(), SCANS.max()]
    assert [record["shards"][0][key] for key in ("path", "array", "axes", "label_part")] == [
        "scans.npz", "x", "NHW", "y"
    ]  # fmt: skip
    trainer("export", "--from", run, "--out", "a.safetensors")
    trainer("export", "--from", "a.safetensors", "--out", "b.safetensors")
    content = Path("b.safetensors").read_bytes()
    metadata = json.loads(content[8:][: int.from_bytes(content[:8], "little")])["__metadata__"]
    assert json.loads(metadata["dataset"]) == record and metadata["pixel_range"] == RANGE


@pytest.mark.parametrize("ranks", [None, 2])
def test_embed_uses_the_training_range(trainer, run, ranks):
    right, _ = embed(trainer, run, "soft.npz", "--pixel-range", RANGE, ranks=ranks)
    own, _ = embed(trainer, run, "soft.npz", "--pixel-range", f"{SOFT.min()},{SOFT.max()}")
    assert np.abs(right - own).max() > 0.01
    np.save("floats.npy", SOFT.astype("f4"))
    for data in ["soft.npz", "floats.npy"]:
        features, log = embed(trainer, run, data, ranks=ranks)
        assert np.array_equal(features, right)
        assert "as for the training data" in log and "suit" not in log


def test_packing_either_side_changes_nothing(trainer, run):
    right, _ = embed(trainer, run, "soft.npz")
    for name in ["scans", "soft"]:
        trainer("pack", "--data", f"{name}.npz", "--out", f"{name}.h5")
    trainer("--data", "scans.h5", *SMALL, "--max-steps", 1, "--out", "packed")
    assert np.array_equal(embed(trainer, "packed", "soft.npz")[0], right)
    for encoder in [run, "packed"]:
        assert np.abs(embed(trainer, encoder, "soft.h5")[0] - right).max() < 1e-3


def test_data_that_does_not_suit_the_range_is_reported(trainer, run):
    for values in [SCANS // 50, SCANS + 4000]:
        np.save("other.npy", values)
        assert "do not suit" in embed(trainer, run, "other.npy")[1]
    np.save("other.npy", pictures(8, 12))
    features, log = embed(trainer, run, "other.npy")
    assert "a range of their own" in log
    assert np.array_equal(features, embed(trainer, run, "other.npy", "--pixel-range", "0,255")[0])


def test_validation_eval_and_init_use_it_too(trainer, run):
    def outcomes(name, *given):
        options = [*SMALL, "--max-steps", 1, *given]
        trainer("--data", "scans.npz", "--val-data", "soft.npz", *options, "--out", f"{name}-val")
        trainer("--data", "soft.npz", "--init", run, *options, "--out", f"{name}-init")
        data = ["--train-data", "soft.npz", "--test-data", "scans.npz", *given]
        probe = trainer("eval", "--from", run, *data, "--method", "linear", "--l2", 1, "--json")
        return rows(f"{name}-val")[0]["val_loss"], rows(f"{name}-init")[0]["loss"], probe.stdout

    assert outcomes("inherited") == outcomes("given", "--pixel-range", RANGE)


def test_a_resumed_run_does_not_guess_again(trainer):
    def train(out, *options):
        return trainer("--data", "d.h5", *SMALL, "--out", out, *options)

    stored = SCANS.copy()
    with h5py.File("d.h5", "w") as file:
        file["raw"] = stored.transpose(0, 2, 1)
    first = ["--axes", "NWH", "--pixel-range", "-2000,3000"]
    train("whole", *first)
    train("run", *first, "--max-steps", 2)
    with h5py.File("d.h5", "r+") as file:
        file["images"] = pictures(40, 12)
        file["labels"] = [1, 2]
    assert "as the run began" in train("run", "--max-steps", 3).stdout
    train("run")
    assert_same_run("run", "whole")
    assert "other images" in trainer.refuses(
        "--data", "d.h5:images", "--labels", "none", *SMALL, "--out", "run"
    )


def test_a_run_with_options_goes_on_with_a_packed_copy_of_the_same_name(trainer):
    with h5py.File("d.h5", "w") as file:
        file.update(raw=SCANS.transpose(0, 2, 1), y=LABELS)
    reading = ["--axes", "NWH", "--pixel-range", "-2000,3000"]
    trainer("pack", "--data", "d.h5", *reading, "--out", "packed/d.h5")
    trainer("--data", "d.h5", *reading, *SMALL, "--out", "whole")
    trainer("--data", "d.h5", *reading, *SMALL, "--out", "run", "--max-steps", 2)
    assert (
        "2 classes"
        in trainer("--config", "run/config.toml", "--data", "packed/d.h5", "--max-steps", 5).stdout
    )
    assert_same_run("run", "whole")


def test_a_run_on_files_of_one_image_resumes_with_their_array(trainer):
    Path("set").mkdir()
    for i, image in enumerate(pictures(16, 12)):
        np.savez(f"set/{i:02}.npz", rgb=image, depth=image[..., 0], label=i % 2)
    for steps in [1, 2]:
        result = trainer("--data", "set", *SMALL, "--out", "run", "--max-steps", steps)
        assert "16 images, 12x12, 8-bit, 2 classes" in result.stdout
