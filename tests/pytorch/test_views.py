"""Views against torchvision's: single steps exactly, and the random pipeline in distribution."""

from driver import require

require("torch", "torchvision", "scipy")

import h5py
import numpy as np
import pytest
import torch
from driver import pictures
from scipy.stats import ks_2samp
from torchvision.transforms import v2

PLAIN = {"crop-min-scale": 1, "flip-prob": 0, "jitter-prob": 0, "gray-prob": 0, "blur-prob": 0}
COUNT = 1500


def our_views(trainer, image, count, **changes):
    with h5py.File("images.h5", "w") as file:
        file["images"] = np.repeat(image[None], count, axis=0)
    chosen = PLAIN | {name.replace("_", "-"): value for name, value in changes.items()}
    options = [word for name, value in chosen.items() for word in (f"--{name}", value)]
    trainer("preview", "--data", "images.h5", "--batch-size", count, *options, "--out", "v.h5")
    with h5py.File("v.h5") as file:
        return torch.from_numpy(file["views"][()]).flatten(0, 1).permute(0, 3, 1, 2)


def as_tensor(image):
    return torch.from_numpy(image).permute(2, 0, 1) / 255


@pytest.mark.parametrize("size", [11, 30, 47])
def test_resize_flips_and_gray_are_exact(trainer, size):
    image = pictures(1, 30)[0]
    views = our_views(trainer, image, 2, image_size=size, flip_prob=1, vflip_prob=1, gray_prob=1)
    resized = v2.functional.resize(as_tensor(image), [size, size], antialias=True)
    want = v2.functional.rgb_to_grayscale(resized.flip(1, 2), 3)
    torch.testing.assert_close(views, want.expand_as(views), atol=1e-5, rtol=0)


def assert_alike(ours, transform, image, statistics):
    torch.manual_seed(0)
    theirs = torch.stack([transform(as_tensor(image)) for _ in ours])
    for i, (a, b) in enumerate(zip(statistics(ours).T, statistics(theirs).T, strict=True)):
        # Rounded, so that equal outcomes count as equal whatever their last bits.
        a, b = (np.round(values.double().numpy() + 1.234e-5, 4) for values in (a, b))
        assert ks_2samp(a, b, method="asymp").pvalue > 1e-4, f"statistic {i}"


@pytest.mark.parametrize(("height", "width"), [(32, 32), (16, 60)])
def test_crops_and_flips_are_distributed_alike(trainer, height, width):
    y, x = np.mgrid[:height, :width]
    ramps = np.stack([4 * x, 4 * y, 0 * x], axis=-1).astype(np.uint8)

    def corners(views):
        first, last = views[:, :2, 0, 0], views[:, :2, -1, -1]
        return torch.cat([first, last, last - first, (last - first).prod(1, keepdim=True)], dim=1)

    ours = our_views(trainer, ramps, COUNT, image_size=16, crop_min_scale=0.08, flip_prob=0.5)
    theirs = v2.Compose([v2.RandomResizedCrop(16, antialias=True), v2.RandomHorizontalFlip()])
    assert_alike(ours, theirs, ramps, corners)


@pytest.mark.parametrize("s", [0.5, 1.5])
def test_colours_are_distributed_alike(trainer, s):
    image = pictures(1, 8, seed=3)[0]
    ours = our_views(trainer, image, COUNT, jitter_prob=0.8, jitter_strength=s, gray_prob=0.2)
    jitter = v2.ColorJitter(0.8 * s, 0.8 * s, 0.8 * s, 0.2 * s)
    theirs = v2.Compose([v2.RandomApply([jitter], 0.8), v2.RandomGrayscale(0.2)])

    def colours(views):
        red_less_green = views[:, 0, 0, :3] - views[:, 1, 0, :3]
        return torch.cat(
            [views.mean((2, 3)), views.std((2, 3)), views[:, :, 3, 5], red_less_green], 1
        )

    assert_alike(ours, theirs, image, colours)


def test_blurs_are_distributed_alike(trainer):
    image = np.random.default_rng(0).integers(0, 256, (50, 50, 3), dtype=np.uint8)
    ours = our_views(trainer, image, COUNT // 2, blur_prob=0.5)
    theirs = v2.RandomApply([v2.GaussianBlur(5)], 0.5)
    assert_alike(ours, theirs, image, lambda v: torch.cat([v.std((2, 3)), v[:, :, 0, 1]], dim=1))
