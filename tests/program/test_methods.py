"""ViTs, teachers, multi-crop and the signs of collapse, as a user meets them."""

import math
from pathlib import Path

import h5py
import numpy as np
import pytest
import tomllib
from driver import assert_close, assert_same_run, checkpoints, pictures, rows, tensors
from evaluation import evaluated, save, stripes

VIT = ["--arch", "vit_tiny", "--width", 32, "--heads", 2, "--depth", 2]
METHODS = ["mocov3", "byol", "vicreg", "barlow", "dino"]


def method(objective, width=16):
    own = {"dino": "--prototypes", "byol": "--pred-hidden", "mocov3": "--pred-hidden"}
    sizes = ["--proj-hidden", width, "--proj-dim", width]
    return ["--objective", objective, *sizes, *([own[objective], 64] if objective in own else [])]


def recorded(run):
    return tomllib.loads(Path(run, "config.toml").read_text())


def format_version(run):
    with h5py.File(checkpoints(run)[-1]) as file:
        return file.attrs["format_version"]


@pytest.mark.parametrize("objective", METHODS)
@pytest.mark.parametrize("encoder", [[], [*VIT, "--drop-path", 0.3]], ids=["resnet", "vit"])
def test_a_run_that_stops_inside_an_epoch_resumes_with_the_same_bits(
    trainer, tiny, objective, encoder
):
    options = [*tiny, *encoder, *method(objective), "--epochs", 3, "--freeze-encoder-epochs", 0.5]
    options += ["--micro-batch", 6] if encoder else []
    trainer(*options, "--out", "whole", ranks=2)
    trainer(*options, "--max-steps", 6, "--out", "run", ranks=2)
    trainer("--config", "run/config.toml", "--max-steps", 12, ranks=2)
    assert_same_run("run", "whole")
    assert format_version("run") == 2


def test_recomputing_a_vit_changes_no_bit(trainer, tiny):
    options = [*tiny, *VIT, "--drop-path", 0.3, "--layer-scale", 0.1, "--max-steps", 3]
    trainer(*options, "--out", "kept")
    trainer(*options, "--recompute", "--threads", 1, "--out", "recomputed")
    assert_same_run("kept", "recomputed")


@pytest.mark.parametrize("objective", ["mocov3", "vicreg", "barlow"])
def test_it_raises_knn_accuracy(trainer, objective):
    """BYOL and DINO need longer runs than a test can make, as docs/objectives.md has them."""
    save("train.h5", *stripes(256, side=8, noise=30))
    save("val.h5", *stripes(128, side=8, seed=1, noise=30))
    options = ["--data", "train.h5", "--val-data", "val.h5", "--width", 8, "--batch-size", 32]
    options += ["--epochs", 60, "--val-every-epochs", 60, "--optimizer", "adamw", "--lr", 0.005]
    options += ["--crop-min-scale", 0.8, "--solarize-prob", 0]
    options += ["--jitter-strength", 1, "--jitter-prob", 1, "--gray-prob", 0.5]
    options += ["--teacher-momentum", 0.9] if objective == "mocov3" else []
    trainer(*options, *method(objective, 64), "--proj-dim", 16, "--out", "run")
    before, after = (row["knn_top1"] for row in rows("run") if "knn_top1" in row)
    assert after > before + 0.1


@pytest.mark.parametrize(
    ("objective", "sign"),
    [
        ("mocov3", f"at chance, 4 t ln B = {0.8 * math.log(4):.3f}"),
        ("vicreg", "the variance term has stayed near 0.99"),
        ("barlow", "the invariance term has stayed near 16"),
        ("dino", f"at ln K = {math.log(64):.3f}"),
    ],
)
def test_each_objective_knows_its_collapsed_value(trainer, objective, sign):
    data = save("images.h5", np.full((4, 8, 8, 3), 99, np.uint8))
    plain = ["--jitter-prob", 0, "--gray-prob", 0, "--solarize-prob", 0, "--batch-size", 4]
    plain += ["--head", "linear", "--drop-path", 0, "--teacher-momentum", 1, "--lr", 0.001]
    result = trainer("--data", data, *VIT, *plain, *method(objective), "--epochs", 210)
    assert result.stderr.count(sign) == 1


def test_a_run_that_is_made_to_collapse_is_reported(trainer, tiny, images):
    options = [*tiny, *VIT, "--val-data", images, "--head", "linear", "--epochs", 40, "--lr", 0.02]
    pull_only = ["--variance-weight", 0, "--covariance-weight", 0]
    result = trainer(*options, *method("vicreg"), *pull_only, "--out", "vicreg")
    assert "the model has collapsed: raise --variance-weight" in result.stderr
    assert "effective rank has fallen" in result.stderr
    ranks = [row["effective_rank"] for row in rows("vicreg") if "effective_rank" in row]
    assert ranks[0] > 2 and ranks[-1] < 1.2
    assert f"Effective rank: {ranks[0]:.1f} before training" in result.stdout

    result = trainer(*options, *method("byol"), "--teacher-momentum", 0, "--out", "byol")
    assert "the loss has stayed near 0" in result.stderr


def test_the_effective_rank_is_the_same_on_any_number_of_ranks(trainer):
    data = save("images.h5", pictures(300, 4))
    options = ["--data", data, "--val-data", data, "--width", 24, "--batch-size", 8]
    for ranks in (1, 3):
        trainer(*options, "--max-steps", 0, "--out", f"run{ranks}", ranks=ranks)
    assert 1 < rows("run1")[0]["effective_rank"] == rows("run3")[0]["effective_rank"] < 192


def test_the_head_trains_alone_at_first(trainer, tiny):
    options = [*tiny, *VIT, *method("dino"), "--freeze-encoder-epochs", 1.5, "--out", "run"]
    states = []
    for steps in (0, 4, 6, 7):
        trainer(*options, "--max-steps", steps)
        states.append(tensors("run") | {"teacher": tensors("run", "teacher")["pos_embed"]})

    def moved(state):
        return {name.split(".")[0] for name in state if (state[name] != states[0][name]).any()}

    assert moved(states[1]) == {"head"}
    assert moved(states[2]) == {"head", "prototypes"}
    assert moved(states[3]) >= {"blocks", "norm", "patch_embed", "pos_embed", "cls_token"}
    assert "never trains the encoder" in trainer(*options, "--epochs", 1, "--dry-run").stderr


def test_validation_says_when_training_spoils_the_initial_weights(trainer):
    train, val = (
        save("train.h5", *stripes(256, side=8)),
        save("val.h5", *stripes(128, side=8, seed=1)),
    )
    options = ["--data", train, "--width", 8, "--batch-size", 32, "--crop-min-scale", 0.8]
    trainer(*options, "--objective", "supcon", "--epochs", 10, "--lr", 0.005, "--out", "good")
    options += ["--init", "good", *method("byol"), "--val-data", val, "--epochs", 2]
    result = trainer(*options, "--optimizer", "adamw", "--lr", 1, "--out", "spoilt")
    assert "under a new head" in result.stdout and "--freeze-encoder-epochs" in result.stdout
    assert "is below the" in result.stderr and "spoiling the weights of --init" in result.stderr


def test_init_keeps_the_heads_of_the_same_objective(trainer, tiny):
    trainer(*tiny, *VIT, *method("dino"), "--epochs", 2, "--out", "first")
    again = ["--data", tiny[1], "--batch-size", 10, "--objective", "dino", "--max-steps", 0]
    trainer(*again, "--init", "first", "--out", "second")
    for group in ("model", "teacher"):
        assert_close(tensors("second", group), tensors("first", "teacher"), 0)
    trainer("export", "--from", "first", "--with-head", "--out", "first.safetensors")
    said = trainer(
        *again, "--init", "first.safetensors", "--image-size", 4, "--out", "third"
    ).stdout
    assert "The prototypes are new" in said and "--proj-dim 16 (its default is 256)" in said


def test_a_vit_is_fine_tuned_and_probed(trainer, tiny):
    data = save("stripes.h5", *stripes(64, side=8, noise=10))
    trainer(*tiny, *VIT, *method("mocov3"), "--image-size", 8, "--max-steps", 1, "--out", "run")
    tuning = ["--method", "finetune", "--epochs", 200, "--lr", 0.003, "--crop-min-scale", 1]
    tuned = evaluated(trainer, "run", data, data, *tuning, "--run-dir", "tuned", ranks=2)
    assert tuned["top1"] > 0.8
    assert evaluated(trainer, "tuned", data, data, "--method", "linear")["top1"] > 0.8


def test_defaults_follow_the_encoder_and_the_optimizer(trainer, tiny):
    def settled(*options):
        run = f"run{len(list(Path().glob('run*')))}"
        trainer(*tiny, *method("dino"), *options, "--max-steps", 0, "--out", run)
        keys = ["optimizer", "lr", "lr-scaling", "weight-decay", "weight-decay-growth", "clip-grad"]
        return [recorded(run)[key] for key in keys]

    assert settled() == ["sgd", 0.03, "linear", 1e-4, 1, 0]
    assert settled(*VIT) == ["adamw", 5e-4, "linear", 0.04, 10, 3]
    assert settled(*VIT, "--lr", 0.1, "--weight-decay", 0.5) == ["adamw", 0.1, "none", 0.5, 1, 3]
    assert settled(*VIT, "--optimizer", "lars") == ["lars", 0.3, "none", 1e-6, 1, 0]


def test_new_options_are_recorded_only_where_they_are_used(trainer, tiny):
    start = [*tiny, "--max-steps", 0]
    warning = trainer(*start, "--teacher-momentum", 0.5, "--out", "plain").stderr
    assert "--teacher-momentum has no effect with --objective simclr" in warning
    assert not {"teacher-momentum", "local-size", "depth", "layer-decay"} & recorded("plain").keys()
    assert format_version("plain") == 1
    trainer(*start, "--solarize-prob", 0.1, "--out", "solarised")
    assert format_version("solarised") == 2
    assert "--solarize-prob 0 (was 0.1)" in trainer.refuses(*start, "--out", "solarised")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ([*method("byol"), "--local-crops", 2], "defined for two views"),
        (["--local-crops", 3], "even number"),
        ([*method("dino"), "--local-crops", 1, "--micro-batch", 9], "single local crop"),
        ([*method("dino"), "--local-min-scale", 0.5], "is over --local-max-scale"),
        ([*method("dino"), *VIT, "--local-size", 6], "--local-size 6 is not a multiple"),
        ([*method("vicreg"), "--head", "linear-relu"], "not linear-relu"),
        ([*method("barlow"), "--micro-batch", 4, "--sync-bn", "rank"], "--sync-bn world"),
        ([*VIT, "--image-size", 18], "choose 16 or 20"),
        ([*VIT, "--heads", 3], "multiple of 8"),
        ([*VIT, "--stem", "cifar"], "is for ResNets"),
        (["--drop-path", 0.1], "is an option of ViTs"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(trainer, tiny, options, cause):
    assert cause in trainer.refuses(*tiny, *options, "--out", "run")
    assert not Path("run").exists()


def test_only_the_second_view_is_solarised_and_local_crops_are_small(trainer):
    ramp = np.broadcast_to(np.linspace(0, 255, 64).astype(np.uint8)[:, None], (200, 64, 64, 3))
    options = ["preview", "--data", save("ramps.h5", ramp), *method("dino"), "--batch-size", 200]
    options += ["--jitter-prob", 0, "--gray-prob", 0, "--local-max-scale", 0.2]
    for name, chance in (("plain", 0), ("solarised", 1)):
        trainer(*options, "--solarize-prob", chance, "--out", f"{name}.h5")
    with h5py.File("plain.h5") as plain, h5py.File("solarised.h5") as solarised:
        first, second = plain["views"][()]
        np.testing.assert_array_equal(solarised["views"][0], first)
        want = np.where(second < 0.5, second, 1 - second)
        np.testing.assert_allclose(solarised["views"][1], want, atol=1e-6)
        local = plain["local_views"][()]
    assert local.shape == (8, 200, 27, 27, 3)
    widths = np.ptp(local, axis=(2, 3, 4))
    assert 0.15 < widths.min() < 0.22 and 0.46 < widths.max() < math.sqrt(0.2 * 4 / 3) + 0.02
    trainer(*options, "--out", "views.png")


def test_the_losses_hold_no_square_matrix(trainer):
    def megabytes(objective, batch):
        options = ["--objective", objective, "--batch-size", batch, "--micro-batch", 64]
        table = trainer(*options, "--width", 8, "--dry-run").stdout
        return float(next(line for line in table.splitlines() if "  loss " in line).split()[1])

    for objective in ("vicreg", "barlow"):
        assert megabytes(objective, 64) < 4 * 8192**2 / 1e6 / 10
    for objective in ("vicreg", "mocov3"):
        assert megabytes(objective, 16384) < 4.01 * megabytes(objective, 4096)
    assert megabytes("dino", 4096) < 1.3 * megabytes("dino", 256)
