"""Steps and views of any channel count against PyTorch, for a program on either back end."""

import h5py
import numpy as np
import pytest
import torch
from driver import ONE_RAW_STEP, assert_close, gradients, losses, pictures
from evaluation import save
from pytorch import peer
from torchvision.transforms import v2

SMALL = ["--width", 8, "--batch-size", 10, "--proj-dim", 16, "--log-every", 1]
PLAIN = ["--crop-min-scale", 1, "--flip-prob", 0, "--jitter-prob", 0, "--gray-prob", 0]

# The channels, the stem, the views' size and the ranks.
STEPS = [
    (channels, stem, size, ranks)
    for channels in (1, 5, 13)
    for stem, size, ranks in (("cifar", 8, None), ("imagenet", 24, 3))
] + [(13, "cifar", 8, 3), (5, "imagenet", 24, None)]


def deep_pictures(count, height, width=None, channels=3):
    """Of 16 bits, all of which count."""
    coarse = pictures(count, height, width, channels=channels).astype(np.uint16)
    return coarse * 256 + np.random.default_rng(0).integers(0, 256, coarse.shape, dtype=np.uint16)


def reading(images):
    data = save("images.h5", images)
    return ["--data", data, "--axes", "NHWC", "--channels", "all", "--pixel-range", "0,65535"]


def as_tensor(images):
    return torch.from_numpy(images / 65535).permute(0, 3, 1, 2)


def step_options(channels, stem, size):
    options = [*reading(deep_pictures(23, 16, channels=channels)), *SMALL, "--stem", stem]
    return [*options, "--image-size", size, "--rotate", "any", "--mean", "auto", "--std", "auto"]


def check_first_step(trainer, run, channels, stem, size, ranks):
    """`run` takes the step, and `trainer` writes out what it starts from."""
    options = step_options(channels, stem, size)
    model, views = peer.starting_point(trainer, options)
    assert views.shape[2] == model.conv1.in_channels == channels
    want = peer.step(model, views, 0.2, torch.float64)
    run(*options, *ONE_RAW_STEP, "--out", "run", ranks=ranks)
    assert losses("run") == pytest.approx([want["loss"]], abs=1e-4)
    assert_close(gradients("run"), want["gradients"], 1e-4)


def previewed(run, images, *options):
    """The views as [2 B, C, H, W], their images in 0..1, and any angles."""
    run("preview", *reading(images), *PLAIN, *options, "--out", "views.h5")
    with h5py.File("views.h5") as file:
        views = torch.from_numpy(file["views"][()]).flatten(0, 1).permute(0, 3, 1, 2).double()
        sources = as_tensor(images[np.tile(file["indices"][()], 2)])
        return views, sources, file["angles"][()].ravel() if "angles" in file else None


def check_rotation(run, channels, size):
    images = deep_pictures(12, 15, channels=channels)
    options = ["--image-size", size, "--flip-prob", 1, "--rotate"]
    views, sources, angles = previewed(run, images, *options, "any")
    upright = v2.functional.resize(sources, [size, size], antialias=True).flip(3)
    bilinear = v2.InterpolationMode.BILINEAR
    assert len(set(angles)) == len(views)
    for view, image, angle in zip(views, upright, angles, strict=True):
        wanted = v2.functional.rotate(image, float(angle), bilinear)
        torch.testing.assert_close(view, wanted, atol=1e-5, rtol=0)

    views, _, angles = previewed(run, images, *options, "quarter")
    assert set(angles) == {0, 90, 180, -90}
    for view, image, angle in zip(views, upright, angles, strict=True):
        torch.testing.assert_close(view, image.rot90(int(angle) // 90, (1, 2)), atol=1e-5, rtol=0)
