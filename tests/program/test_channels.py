"""Runs on other than three channels: what they learn, remember and refuse."""

import h5py
import numpy as np
import pytest
from driver import assert_same_run, checkpoints, pictures, rows
from evaluation import embedded, evaluated, save, stripes

SMALL = ["--width", 8, "--batch-size", 10, "--proj-dim", 16, "--log-every", 1]
AUTO = ["--mean", "auto", "--std", "auto"]


def bands(count, seed):
    """Eight bands, a hundredfold apart in range. The class shows only in the three faintest."""
    signal, labels = stripes(count, seed=seed, noise=20)
    noise = np.random.default_rng(seed + 9).normal(128, 30, (count, 12, 12, 5)).clip(0, 255)
    gains = np.array([200, 150, 100, 50, 30, 2, 2, 2], np.uint16)
    return np.concatenate([noise.astype(np.uint8), signal], axis=-1) * gains, labels


def test_a_class_in_bands_5_to_7_is_found_only_with_them(trainer):
    train, test = save("a.h5", *bands(800, 0)), save("b.h5", *bands(400, 1))
    options = [
        "--data",
        train,
        "--width",
        8,
        "--batch-size",
        50,
        "--epochs",
        12,
        "--lr",
        0.005,
        *AUTO,
    ]
    accuracies = {}
    for channels in ("all", "0,1,2"):
        run = f"run-{channels}"
        trainer(*options, "--crop-min-scale", 0.6, "--channels", channels, "--out", run)
        accuracies[channels] = evaluated(trainer, run, train, test, "--knn-k", 20)["top1"]
    # Chance is 0.25, with a standard deviation of 0.022.
    assert accuracies["all"] > 0.6 and 0.17 < accuracies["0,1,2"] < 0.33


@pytest.fixture
def data(trainer):
    return save("bands.h5", *bands(47, 0))


def test_a_run_resumes_exactly_without_being_told_its_channels_again(trainer, data):
    options = ["--data", data, *SMALL, *AUTO, "--rotate", "any", "--val-data", data]
    options += ["--val-every", 3]
    trainer(*options, "--channels", "7,0-4", "--max-steps", 6, "--out", "whole", ranks=3)
    trainer(*options, "--channels", "7,0-4", "--max-steps", 3, "--out", "parts", ranks=3)
    trainer(*options, "--max-steps", 6, "--out", "parts", ranks=3)
    assert_same_run("whole", "parts")
    assert "knn_top1" in rows("parts")[-1]
    trainer("--config", "whole/config.toml", "--out", "again", ranks=3)
    assert_same_run("whole", "again")
    for change, message in (
        (["--channels", "0-4,7"], "holds other images"),
        (["--channels", "all"], "--channels that give 8 (was 6)"),
        (["--rotate", "quarter"], "--rotate quarter (was any)"),
        (["--resize", "pad"], "--resize pad (was crop)"),
    ):
        assert message in trainer.refuses(*options, *change, "--out", "parts")


def test_a_resumed_run_keeps_what_it_measured(trainer):
    images, _ = bands(100, 0)
    options = ["--data", save("a.h5", images), *SMALL, "--out", "run"]
    first = trainer(*options, *AUTO, "--max-steps", 1).stdout
    (measured,) = [line for line in first.splitlines() if line.startswith("Measured")]
    images[1] //= 2  # the fingerprint does not look at this one
    save("a.h5", images)
    assert measured in trainer(*options, *AUTO, "--max-steps", 2).stdout
    options[-1] = "plain"
    trainer(*options, "--max-steps", 1)
    assert "(was 0,0,0,0,0,0,0,0)" in trainer.refuses(*options, *AUTO)


def test_an_encoder_finds_its_channels_and_ranges_in_other_data(trainer, data):
    trainer("--data", data, *SMALL, "--channels", "6,1", "--max-steps", 1, "--out", "run")
    wanted = embedded(trainer, "run", data)
    images, _ = bands(47, 0)
    for channels in ("6,1", "1,3,6", "all"):
        trainer("pack", "--data", data, "--channels", channels, "--out", "packed.h5")
        np.testing.assert_array_equal(embedded(trainer, "run", "packed.h5"), wanted)
    # One image has a narrower range of its own.
    one = embedded(trainer, "run", save("one.h5", images[:1]))
    np.testing.assert_allclose(one, wanted[:1], rtol=1e-5, atol=1e-7)

    save("two.h5", images[..., [6, 1]])
    done = trainer("embed", "--from", "run", "--data", "two.h5", "--out", "two.npy")
    assert "its training data was channels 6,1 of 8" in done.stderr
    np.testing.assert_array_equal(np.load("two.npy"), wanted)
    embed = ["embed", "--from", "run", "--out", "f.npy", "--data"]
    message = trainer.refuses(*embed, save("seven.h5", images[..., :7]))
    assert "the encoder takes 2 channels, but --data gives 7" in message
    np.testing.assert_array_equal(embedded(trainer, "run", "seven.h5", "--channels", "6,1"), wanted)


def test_one_list_of_channels_serves_raw_and_packed_data(trainer, data):
    trainer("pack", "--data", data, "--channels", "2,5", "--out", "packed.h5")
    options = [*SMALL, "--channels", "2,5"]
    for out, held_out in (("raw", data), ("mixed", "packed.h5")):
        trainer("--data", data, *options, "--val-data", held_out, "--max-steps", 2, "--out", out)
    assert_same_run("raw", "mixed")
    trainer("--data", "packed.h5", *options, "--max-steps", 3, "--out", "mixed")
    options = [*SMALL, "--channels", 1, "--max-steps", 0, "--val-data", data, "--out", "second"]
    assert "its channels 5 are read" in trainer("--data", "packed.h5", *options).stderr


def test_colours_reach_an_encoder_in_the_order_of_training(trainer, images):
    trainer("pack", "--data", images, "--channels", "2,1,0", "--out", "bgr.h5")
    for run, chosen in (("rgb", []), ("bgr", ["--channels", "2,1,0"])):
        trainer("--data", images, *SMALL, *chosen, "--max-steps", 0, "--out", run)
        wanted = embedded(trainer, run, images)
        np.testing.assert_array_equal(embedded(trainer, run, "bgr.h5", *chosen), wanted)
    grey = save("grey.h5", pictures(12, 16)[..., 0])
    trainer("--data", grey, *SMALL, "--channels", 0, "--max-steps", 0, "--out", "grey")
    done = trainer("embed", "--from", "grey", "--data", images, "--out", "f.npy")
    assert "has 3 channels, of which the encoder is shown 0" in done.stderr


def test_bands_in_other_units_all_get_their_own_ranges(trainer, data):
    trainer("--data", data, *SMALL, "--max-steps", 0, "--out", "run")
    images, _ = bands(47, 0)
    embed = ["embed", "--from", "run", "--out", "f.npy", "--data"]
    done = trainer(*embed, save("scaled.h5", (images / 1e4).astype(np.float32)))
    assert "every channel gets a range of its own" in done.stderr
    assert "channel 7: from 0 to 0.0" in done.stdout
    images[..., [1, 6]] //= 50
    assert "used all the same: 1, 6." in trainer(*embed, save("dim.h5", images)).stderr


def test_what_packing_did_to_whole_images_carries_over_to_the_run(trainer):
    gains = np.arange(1, 13, dtype=np.uint16)[:, None, None]
    raw = save("raw.h5", pictures(12, 24, 16)[..., 0] * gains, np.arange(12) % 2)
    pack = ["pack", "--data", raw, "--pixel-range", "per-image", "--image-size", 24]
    trainer(*pack, "--resize", "pad", "--out", "padded.h5")
    trainer("--data", "padded.h5", *SMALL, "--max-steps", 1, "--out", "run")
    trainer("export", "--from", "run", "--out", "run.safetensors")
    wanted = embedded(trainer, "run", "padded.h5")
    np.testing.assert_array_equal(embedded(trainer, "run.safetensors", raw), wanted)
    trainer(*pack, "--out", "cropped.h5")
    done = trainer("embed", "--from", "run", "--data", "cropped.h5", "--out", "f.npy")
    assert "packed with --resize crop" in done.stderr


def test_wrong_counts_are_refused_on_every_rank(trainer, data):
    rgb = save("rgb.h5", pictures(12, 12), np.arange(12) % 2)
    options = [*SMALL, "--max-steps", 0]
    trainer("--data", data, *options, "--out", "eight")
    trainer("--data", rgb, *options, "--out", "three")
    evaluate = ["eval", "--from", "eight", "--train-data", data, "--test-data"]
    for words, message in (
        (["--data", data, *options, "--mean", "0.1,0.2,0.3"], "--mean has 3 numbers, but"),
        (["--data", rgb, *options, "--std", "1,2"], "--std has 2 numbers, but"),
        (["--data", data, *options, "--val-data", rgb], "--val-data: the encoder takes 8"),
        (["--data", data, *options, "--jitter-channels", "rgb"], "needs three channels"),
        (["--data", rgb, *options, "--init", "eight"], "only an RGB stem can be adapted"),
        (["--channels", "0"], "--channels needs --data"),
        ([*evaluate, rgb], "takes 8 channels, but --test-data gives 3"),
        (["embed", "--from", "three", "--data", data, "--out", "f.npy"], "Choose three"),
    ):
        assert message in trainer.refuses(*words, ranks=2)


def test_fine_tuning_keeps_the_channels(trainer, data):
    options = ["--data", data, *SMALL, "--channels", "5-7,0", "--resize", "squash"]
    trainer(*options, "--max-steps", 1, "--out", "run")
    tuning = ["--method", "finetune", "--epochs", 2, "--rotate", "quarter", "--run-dir", "tuning"]
    evaluated(trainer, "run", data, data, *tuning, "--out", "tuned.safetensors")
    wanted = embedded(trainer, "tuning", data)
    np.testing.assert_array_equal(embedded(trainer, "tuned.safetensors", data), wanted)
    described = trainer("inspect", "tuned.safetensors").stdout
    assert "stem for 4 channels" in described and "Channels: 5,6,7,0 of the 8" in described


@pytest.mark.parametrize(
    ("options", "version"),
    [
        ([], 1),
        (AUTO, 1),
        (["--channels", "2,1,0"], 2),
        (["--channels", "0"], 2),
        (["--pixel-range", "per-image"], 2),
        (["--rotate", "quarter"], 2),
        (["--resize", "pad"], 2),
        (["--jitter-channels", "shared"], 2),
    ],
    ids=str,
)
def test_only_a_run_that_needs_it_has_checkpoint_format_2(trainer, tiny, options, version):
    trainer(*tiny, *options, "--max-steps", 0, "--out", "run")
    with h5py.File(checkpoints("run")[-1]) as file:
        assert file.attrs["format_version"] == version
