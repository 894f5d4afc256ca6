"""The ViT on the CPU against timm, and its export."""

from driver import require

require("torch", "timm", "safetensors")

import functools

import numpy as np
import pytest
import simclr_model
import timm
import torch
from driver import ONE_RAW_STEP, gradients, pictures, relative_error, tensors
from evaluation import embedded, save
from pytorch import peer, vit_checks, vit_peer
from safetensors.torch import load_file


@pytest.mark.parametrize("case", vit_checks.CASES)
def test_features_loss_and_raw_gradients(trainer, case):
    vit_checks.check_features_and_first_step(trainer, trainer, *vit_checks.CASES[case])


@pytest.mark.parametrize("resize", ["bicubic", "dino"])
@pytest.mark.parametrize("side", [12, 28])
def test_other_ways_of_resizing_positions(trainer, resize, side):
    options = ["--data", save("images.h5", pictures(9, 16)), *vit_checks.SMALL, *ONE_RAW_STEP]
    options += ["--position-grid", 4, "--image-size", side, "--position-resize", resize]
    (views,) = vit_peer.starting_point(trainer, options, "run")
    want = peer.step(peer.exported(trainer, "run"), views, 0.2, torch.float64)
    trainer(*options, "--out", "run")
    assert relative_error(gradients("run")["pos_embed"], want["gradients"]["pos_embed"]) < 1e-4


def test_bf16_is_as_close_to_double_as_autocast_is(trainer):
    options = ["--data", save("images.h5", pictures(9, 16)), *vit_checks.SMALL, *ONE_RAW_STEP]
    (views,) = vit_peer.starting_point(trainer, [*options, "--layer-scale", 0.5], "run")
    model = peer.exported(trainer, "run")
    want, autocast = (
        peer.step(model, views, 0.2, dtype)["gradients"]
        for dtype in (torch.float64, torch.bfloat16)
    )
    trainer(*options, "--layer-scale", 0.5, "--precision", "bf16", "--out", "run")

    def error(got):
        return relative_error(
            *(np.concatenate([each[k].ravel() for k in want]) for each in (got, want))
        )

    assert 1e-4 < error(gradients("run")) < 1.5 * error(autocast)


def test_an_export_loads_strictly_into_timm_and_starts_as_timm_does(trainer):
    images = pictures(2, 224)
    data = save("images.h5", images)
    options = ["--data", data, "--arch", "vit_tiny", "--batch-size", 2, "--max-steps", 0]
    trainer(*options, "--out", "run")
    trainer("export", "--from", "run", "--out", "vit.safetensors")
    model = timm.create_model("vit_tiny_patch16_224", num_classes=0).eval()
    ours = load_file("vit.safetensors")
    for name, theirs in model.state_dict().items():
        assert ours[name].std() == pytest.approx(theirs.std(), rel=0.3, abs=0), name
    model.load_state_dict(ours, strict=True)

    pixels = torch.from_numpy(images).permute(0, 3, 1, 2) / 255
    want = model(pixels).detach()
    torch.testing.assert_close(simclr_model.load("vit.safetensors")(pixels).detach(), want)
    got = embedded(trainer, "vit.safetensors", data)
    np.testing.assert_allclose(got, want, atol=1e-4, rtol=0, equal_nan=False)


@pytest.mark.parametrize("case", ["larger", "mean of patches"])
def test_an_export_keeps_every_option(trainer, case):
    extra, channels, _ = vit_checks.CASES[case]
    images = pictures(7, 24, channels=channels)
    options = ["--data", save("images.h5", images), *vit_checks.SMALL, *extra, "--max-steps", 0]
    trainer(*options, "--norm-eps", 0.01, "--position-resize", "dino", "--out", "run")
    vit_peer.perturb("run")
    model = peer.exported(trainer, "run")
    want = model(torch.from_numpy(images[:, :12, :12]).permute(0, 3, 1, 2) / 255).detach()
    said = trainer("export", "--from", "run", "--out", "plain.safetensors").stdout
    theirs = eval(
        said.split("In timm: ")[1], {"timm": timm, "torch": torch, "functools": functools}
    )
    theirs.load_state_dict(load_file("plain.safetensors"), strict=True)
    own_size = torch.rand(2, channels, *theirs.patch_embed.img_size)
    torch.testing.assert_close(theirs(own_size), model(own_size))

    small = save("small.h5", images[:, :12, :12])
    for source in ("run", "model.safetensors"):
        got = embedded(trainer, source, small, "--image-size", 12)
        np.testing.assert_allclose(got, want, atol=1e-4, rtol=0, equal_nan=False)


def test_moco_keeps_a_random_patch_projection_and_sine_positions(trainer, tiny):
    options = [*tiny, *vit_peer.TINY_VIT, "--objective", "mocov3", "--proj-hidden", 16]
    trainer(*options, "--pred-hidden", 16, "--max-steps", 0, "--out", "run")
    before = tensors("run")
    trainer("--config", "run/config.toml", "--max-steps", 2)
    kept = {name for name, values in tensors("run").items() if (values == before[name]).all()}
    assert kept == {"pos_embed", "patch_embed.proj.weight", "patch_embed.proj.bias"}
    angles = np.indices((4, 4)).reshape(2, 16, 1) * 10000 ** (-np.arange(8) / 8)
    want = np.concatenate([wave(axis) for axis in angles for wave in (np.sin, np.cos)], axis=1)
    np.testing.assert_allclose(before["pos_embed"][0], np.pad(want, ((1, 0), (0, 0))), atol=1e-6)
